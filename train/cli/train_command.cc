#include "evals/continuation.h"
#include "train/cli/commands.h"
#include "train/cli/run_options.h"
#include "train/pretrain.h"
#include "util/log.h"
#include "util/stopwatch.h"
#include "util/text/tokenizer_training.h"

namespace lapidary {

int TrainCommand(Parser& parser, Arguments arguments) {
  PretrainOptions options;
  AddRunOptions(parser, options);
  AddArchOption(parser, options.arch, "Default: by the size of the data");
  parser.Text("--tokenizer", options.tokenizer, "DIR",
              "A folder with a tokenizer.json. Default: one is trained on the data");
  parser.Integer("--vocab-size", options.vocab_size, {.min = 1, .max = kMaxVocabSize},
                 "Of the tokenizer to train. Default: by the size of the data");
  parser.Exclusive("--tokenizer", "--vocab-size");
  SharedOptions shared(parser);
  AddRankOptions(parser, shared);
  if (!parser.Parse(arguments)) return 0;
  CompleteRunOptions(shared, "train", arguments, options);

  const Stopwatch stopwatch;
  Runtime runtime(shared);
  const RunResult result = Pretrain(*runtime.backend, runtime.pool, options, runtime.team());
  const int status = ReportRun(result, options, shared, runtime.ranks, stopwatch.Seconds());
  runtime.ranks.LeadOnly([&] {
    if (!result.finished || shared.json || !std::filesystem::exists(options.out / "tokenizer.json"))
      return;
    Log("a sample:");
    SampleText(*runtime.backend, runtime.dtype, ModelSource::Find(options.out),
               {.seed = shared.seed}, PrintGenerated);
    Print("\n");
  });
  return status;
}

}  // namespace lapidary
