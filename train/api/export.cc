#include "train/api/lapidary.h"
#include "train/api/runtime.h"
#include "train/export/gguf_export.h"
#include "train/export/hf_export.h"
#include "util/log.h"

namespace lapidary {
namespace {

ExportResult CopyAdapter(const ExportOptions& options) {
  Require<UsageError>(
      options.dtype == DType::kF32 && options.data.empty() && options.base_model.empty(),
      "--format adapter copies the adapter as it is: leave out --dtype, --data and --base-model");
  ExportAdapter(ModelSource::Find(options.model), options.out);
  Log("saved the adapter in {}", options.out.string());
  return {.out = options.out};
}

ExportResult::Likeness LikenessOf(const Divergence& divergence) {
  return {.kl_divergence = divergence.kl, .top_token_agreement = divergence.top_agreement};
}

ExportResult ExportWholeModel(const ExportOptions& options) {
  ComputeOptions compute = {options};
  if (compute.device == "auto") compute.device = "cpu";  // It has more memory, and little to do.
  Runtime runtime(compute);
  const bool is_gguf =
      options.format ? options.format == "gguf" : options.out.extension() == ".gguf";
  const ExportReport report = (is_gguf ? ExportGguf : ExportForTransformers)(
      *runtime.backend, runtime.pool, ModelSource::Find(options.model, {}, options.base_model),
      options);

  ExportResult result = {.out = options.out, .tokens = report.exported.tokens};
  result.exported = LikenessOf(report.exported);
  if (report.base) result.base = LikenessOf(*report.base);
  result.warnings = report.warnings;
  Log("saved the model in {}, and read it back", options.out.string());
  if (is_gguf) {
    result.modelfile = ModelfilePath(options.out);
    Log("for Ollama: ollama create NAME -f {}", result.modelfile->string());
  }
  for (const std::string& warning : report.warnings) Log("warning: {}", warning);
  return result;
}

}  // namespace

ExportResult Export(ExportOptions options, const Callbacks& callbacks) {
  return RunAlone(options, callbacks, [&] {
    return options.format == "adapter" ? CopyAdapter(options) : ExportWholeModel(options);
  });
}

}  // namespace lapidary
