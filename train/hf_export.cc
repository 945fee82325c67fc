#include "train/hf_export.h"

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "train/data/text_codec.h"
#include "util/error.h"
#include "util/io/file.h"
#include "util/io/template_files.h"

namespace lapidary {

ExportReport ExportForTransformers(Backend& backend, ThreadPool& pool, const ModelSource& source,
                                   const ExportOptions& options) {
  namespace fs = std::filesystem;
  const fs::path& out = options.out;
  Require<UsageError>(!IsBlock(options.dtype), "--dtype {} needs --format gguf",
                      Name(options.dtype));
  const bool is_new = !fs::exists(fs::symlink_status(out));
  Require(is_new || (fs::is_directory(out) && fs::is_empty(out)),
          "--out {} already exists: name a new or empty folder", out.string());

  const auto write = [&](Context& context, std::span<const Parameter> parameters) {
    // The weights go first: a kill while they are written leaves no folder that looks like a model.
    CreateFolder(out);
    SaveHfWeights(context, source.config, parameters, options.dtype, out);
    CopyTextFiles(source, out);
    WriteTunedHfConfig(source.config, options.dtype, source.generation_folder(), out);
  };
  const auto read_weights = [&](Context& context, const Model& model) {
    LoadHfWeights(context, model.config(), model.parameters(), out);
  };
  const auto remove = [&] {
    std::error_code ignored;
    if (!fs::is_directory(out, ignored)) return;
    RemoveTextFiles(out);
    for (const char* file : {kWeightsFile, kConfigFile, kGenerationConfigFile})
      fs::remove(out / file, ignored);
    fs::remove((out / kToolUseTemplateFile).parent_path(), ignored);
    if (is_new) fs::remove(out, ignored);
  };
  return ExportAndCheck(backend, pool, source, options,
                        {.context_length = source.config.max_positions,
                         .rounding = [&](const Parameter&) { return Rounding{options.dtype}; },
                         .write = write,
                         .read_config = [&] { return ReadHfModelConfig(out); },
                         .read_weights = read_weights,
                         .remove = remove});
}

}  // namespace lapidary
