#include "train/export/hf_export.h"

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "evals/run_facts.h"
#include "train/export/export_settings.h"
#include "train/export/new_folder.h"
#include "util/error.h"

namespace lapidary {

namespace fs = std::filesystem;

ExportReport ExportForTransformers(Backend& backend, ThreadPool& pool, const ModelSource& trained,
                                   const ExportOptions& options) {
  Require<UsageError>(!IsBlock(options.dtype), "--dtype {} needs --format gguf",
                      Name(options.dtype));
  const ExportSettings settings = ExportSettings::Of(trained);
  const ModelSource source = settings.Lengthened(trained);
  const NewFolder folder(options.out);
  const fs::path& staged = folder.staged();

  const auto write = [&](Context& context, std::span<const Parameter> parameters) {
    SaveHfWeights(context, source.config, parameters, options.dtype, staged, source.base.folder);
    settings.WriteTextFiles(source, staged);
    WriteTunedHfConfig(source.config, options.dtype, source.generation_folder(), staged);
    if (KeepsTowers(source.config, source.base.folder))
      WriteMultimodalConfig(source.config, options.dtype, source.base.folder, staged);
    if (RunFactsOf(source).trained_on_chats.value_or(false) || source.config.classifier.present())
      WriteUsage(source, {}, staged);
  };
  const auto read_weights = [&](Context& context, const Model& model) {
    LoadHfWeights(context, model.config(), model.parameters(), staged);
  };
  ExportReport report = ExportAndCheck(
      backend, pool, source, options,
      {.context_length = source.config.max_positions,
       .rounding =
           [&](const Parameter& parameter) {
             return Rounding{SavedType(parameter, options.dtype)};
           },
       .write = write,
       .read_config = [&] { return ReadHfModelConfig(staged); },
       .map_table = [&](const ModelConfig& config) { return MapPerLayerEmbedding(config, staged); },
       .read_weights = read_weights});
  folder.Commit();
  return report;
}

void ExportAdapter(const ModelSource& source, const fs::path& out) {
  Require(!source.adapter.empty(),
          "--model {} is a whole model, and has no adapter: use --format hf", source.base.name);
  const NewFolder folder(out);
  for (const char* name : {kAdapterConfigFile, kAdapterWeightsFile, kClassifierConfigFile,
                           kGenerationConfigFile, kBasePinFile}) {
    if (!fs::exists(source.adapter / name)) continue;
    WriteFileAtomically(folder.staged() / name, MappedFile(source.adapter / name).text());
  }
  ExportSettings::Of(source).WriteTextFiles(source, folder.staged());
  WriteUsage(source, source.base_dtype, folder.staged());
  Require(ModelSource::Find(folder.staged()).config == source.config,
          "{} was wrong when read back, and has not been kept", out.string());
  folder.Commit();
}

}  // namespace lapidary
