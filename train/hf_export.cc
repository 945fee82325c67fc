#include "train/hf_export.h"

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/merge.h"
#include "evals/loaded_model.h"
#include "train/data/text_codec.h"
#include "util/error.h"
#include "util/io/file.h"

namespace lapidary {

void ExportForTransformers(Backend& backend, const ModelSource& source, DType dtype,
                           const std::filesystem::path& out) {
  namespace fs = std::filesystem;
  Require(!fs::exists(out) || (fs::is_directory(out) && fs::is_empty(out)),
          "--out {} already exists: name a new or empty folder", out.string());
  const auto merge = [&](Context& context, const Model& model) {
    MergeAdapters(context, model, source.lora);
  };
  LoadedModel loaded(
      backend, DType::kF32, source,
      {.max_positions = 1, .rehearse = merge, .remedy = "export it on a larger machine"});
  merge(loaded.context, loaded.model);

  // The weights go first: they are what can fail, and then leave the folder empty for another try.
  CreateFolder(out);
  SaveHfWeights(loaded.context, source.config, loaded.model.base_parameters(), dtype, out);
  CopyTextFiles(source, out);
  WriteTunedHfConfig(source.config, dtype, source.generation_folder(), out);
}

}  // namespace lapidary
