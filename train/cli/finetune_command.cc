#include "train/cli/commands.h"
#include "train/cli/run_options.h"
#include "util/stopwatch.h"

namespace lapidary {
namespace {

// An adapter goes on over its base as that was compressed, unless this run began otherwise.
std::optional<DType> ChooseBaseDType(const FinetuneOptions& options) {
  if (options.base_dtype) return IsBlock(*options.base_dtype) ? options.base_dtype : std::nullopt;
  const std::optional<DType> trained = ReadRunFacts(options.model).base_dtype;
  const bool resumes = !ListCheckpoints(options.out / kCheckpointsFolder).empty();
  return trained && resumes ? ReadRunFacts(options.out).base_dtype : trained;
}

}  // namespace

int FinetuneCommand(Parser& parser, Arguments arguments) {
  FinetuneOptions options;
  // Every validation costs as much as training on half as many examples.
  options.data.default_val_bytes = 16 << 10;
  options.memory.pretrained = true;
  AddModelOption(parser, options.model);
  AddBaseModelOption(parser, options.base_model);
  AddLoraOptions(parser, options.lora);
  parser.Words("--add-tokens", options.add_tokens,
               "New tokens for the vocabulary. Their rows train even under LoRA");
  AddBaseDTypeOption(parser, options.base_dtype);
  AddRunOptions(parser, options);
  SharedOptions shared(parser);
  AddRankOptions(parser, shared);
  if (!parser.Parse(arguments)) return 0;
  CompleteRunOptions(shared, "finetune", arguments, options);
  options.base_dtype = ChooseBaseDType(options);

  const Stopwatch stopwatch;
  Runtime runtime(shared);
  const FinetuneResult result =
      Finetune(*runtime.backend, runtime.pool, options, runtime.communicators());
  return ReportRun(result, options, shared, runtime.ranks, stopwatch.Seconds());
}

}  // namespace lapidary
