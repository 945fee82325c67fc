#include "evals/generation/continuation.h"
#include "train/cli/commands.h"
#include "train/cli/run_options.h"
#include "train/cli/stop_signals.h"
#include "train/run/pretrain.h"
#include "util/error.h"
#include "util/log.h"
#include "util/stopwatch.h"
#include "util/tokenizer/tokenizer_training.h"

namespace lapidary {
namespace {

// The model is saved by now, so a signal may end this, and a failure is not the run's.
void ShowSample(const Runtime& runtime, const PretrainOptions& options) {
  ReleaseStopSignals();
  if (StopSignal() != 0 || !std::filesystem::exists(options.out / "tokenizer.json")) return;
  if (!options.saves_samples && HoldsLog(options.out)) return;  // It may quote the data.
  Log("a sample:");
  try {
    SampleText(*runtime.backend, runtime.dtype, ModelSource::Find(options.out),
               {.seed = options.hyperparameters.seed}, PrintGenerated);
    Print("\n");
  } catch (const Error& error) {
    Log("there is no sample, since {}", error.what());
  }
}

}  // namespace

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
  const RunResult result =
      Pretrain(*runtime.backend, runtime.pool, options, runtime.communicators());
  const int status = ReportRun(result, options, shared, runtime.ranks, stopwatch.Seconds());
  if (result.finished && !shared.json)
    runtime.ranks.OnMainRank([&] { ShowSample(runtime, options); });
  return status;
}

}  // namespace lapidary
