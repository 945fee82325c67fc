#include "train/run/model_export.h"

#include <functional>
#include <vector>

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "train/run/run_folder.h"
#include "util/io/safetensors.h"

namespace lapidary {
namespace {

bool HoldsWeights(const std::filesystem::path& path, std::optional<DType> dtype) {
  if (!std::filesystem::exists(path)) return false;
  const SafetensorsFile file(path);
  return !file.tensors().empty() && (!dtype || file.tensors().begin()->second.dtype == *dtype);
}

// `write` fills another folder, from which these files move in, with generation_config.json if that
// is missing.
void WriteApart(const std::filesystem::path& folder, std::vector<const char*> names,
                const std::function<void(const std::filesystem::path&)>& write) {
  const std::filesystem::path apart = folder / kCacheFolder;
  CreateFolder(apart);
  write(apart);
  if (!std::filesystem::exists(folder / kGenerationConfigFile))
    names.insert(names.begin(), kGenerationConfigFile);
  for (const char* name : names) Rename(apart / name, folder / name);
}

// Its weights are written too, but only those `names` are kept.
void WriteAdapter(const Learner& learner, std::span<const Parameter> parameters,
                  const ModelSource& source, const TokenCache& trained_on, DType dtype,
                  const std::filesystem::path& folder, std::vector<const char*> names) {
  const ModelConfig& config = learner.shape().config;
  const AdapterInfo info = {.lora = learner.shape().lora,
                            .base_model = source.base.name,
                            .base_revision = source.base.revision,
                            .classifier = config.classifier,
                            .pad_id = config.pad_id};
  if (config.classifier.present()) names.insert(names.begin(), kClassifierConfigFile);
  // A commit on the hub cannot change, but a folder can.
  if (source.base.revision.empty() && !std::filesystem::exists(folder / kBasePinFile))
    PinBase(source.base.folder, folder);
  WriteApart(folder, names, [&](const std::filesystem::path& apart) {
    WriteTunedGenerationConfig(config, source.generation_folder(), apart,
                               ListIds(trained_on, config.vocab_size, /*seen=*/true));
    SavePeftAdapter(learner.context(), info, config, parameters, dtype, source.base.folder, apart);
  });
}

void WriteTunedConfig(const ModelConfig& config, const ModelSource& source,
                      const TokenCache& trained_on, DType dtype,
                      const std::filesystem::path& folder) {
  WriteApart(folder, {kConfigFile}, [&](const std::filesystem::path& apart) {
    WriteTunedHfConfig(config, dtype, source.generation_folder(), apart,
                       ListIds(trained_on, config.vocab_size, /*seen=*/true));
    if (KeepsTowers(config, source.base.folder))
      WriteMultimodalConfig(config, dtype, source.base.folder, apart);
  });
}

}  // namespace

std::vector<int32_t> ListIds(const TokenCache& tokens, int64_t vocab_size, bool seen) {
  std::vector<bool> found(vocab_size);
  int64_t read = 0;
  for (int64_t index = 0; index < tokens.documents(); ++index) {
    for (const int32_t id : tokens.document(index).ids) {
      found[id] = true;
      if (++read % kTokensBetweenReleases == 0) tokens.Release();
    }
  }
  std::vector<int32_t> ids;
  for (int32_t id = 0; id < vocab_size; ++id) {
    if (found[id] == seen) ids.push_back(id);
  }
  return ids;
}

bool ExportModel(const Learner& learner, std::span<const Parameter> masters,
                 std::optional<DType> dtype, const std::filesystem::path& folder, bool is_current) {
  if (is_current && HoldsWeights(folder / kWeightsFile, dtype)) return false;
  const ModelConfig& config = learner.shape().config;
  const DType type = dtype.value_or(DType::kF32);
  WriteApart(folder, {kConfigFile},
             [&](const std::filesystem::path& apart) { WriteHfConfig(config, type, apart); });
  SaveHfWeights(learner.context(), config, masters, type, folder);
  return true;
}

void DescribeTunedModel(const Learner& learner, const ModelSource& source,
                        const TokenCache& trained_on, const std::filesystem::path& folder) {
  if (IsAdapterFolder(folder) || std::filesystem::exists(folder / kConfigFile)) return;
  if (learner.shape().lora.present()) {
    WriteAdapter(learner, learner.model().adapter_parameters(), source, trained_on, DType::kF32,
                 folder, {kAdapterConfigFile});
  } else {
    WriteTunedConfig(learner.shape().config, source, trained_on, DType::kF32, folder);
  }
}

bool ExportTunedModel(const Learner& learner, std::span<const Parameter> masters,
                      const ModelSource& source, const TokenCache& trained_on,
                      std::optional<DType> dtype, const std::filesystem::path& folder,
                      bool is_current) {
  const ModelConfig& config = learner.shape().config;
  const LoraConfig& lora = learner.shape().lora;
  // An adapter is written again if its base has moved.
  if (is_current &&
      HoldsWeights(folder / (lora.present() ? kAdapterWeightsFile : kWeightsFile), dtype) &&
      (!lora.present() || ReadPeftBase(folder).base_model == source.base.name))
    return false;
  const DType type = dtype.value_or(DType::kF32);
  if (lora.present()) {
    WriteAdapter(learner, masters, source, trained_on, type, folder,
                 {kAdapterConfigFile, kAdapterWeightsFile});
  } else {
    WriteTunedConfig(config, source, trained_on, type, folder);
    SaveHfWeights(learner.context(), config, masters, type, folder, source.base.folder);
  }
  return true;
}

}  // namespace lapidary
