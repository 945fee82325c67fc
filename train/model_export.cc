#include "train/model_export.h"

#include <vector>

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_weights.h"
#include "backprop/formats/peft.h"
#include "util/io/safetensors.h"

namespace lapidary {
namespace {

bool HoldsWeights(const std::filesystem::path& path, std::optional<DType> dtype) {
  if (!std::filesystem::exists(path)) return false;
  const SafetensorsFile file(path);
  return !file.tensors().empty() && (!dtype || file.tensors().begin()->second.dtype == *dtype);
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
  WriteHfConfig(config, type, folder);
  SaveHfWeights(learner.context(), config, masters, type, folder);
  return true;
}

bool ExportTunedModel(const Learner& learner, std::span<const Parameter> masters,
                      const ModelSource& source, const TokenCache& trained_on,
                      std::optional<DType> dtype, const std::filesystem::path& folder,
                      bool is_current) {
  const ModelConfig& config = learner.shape().config;
  const LoraConfig& lora = learner.shape().lora;
  // An adapter is written again if its base has moved.
  const bool is_saved = lora.present() ? HoldsWeights(folder / kAdapterWeightsFile, dtype) &&
                                             ReadPeftBase(folder).base_model == source.base.name
                                       : HoldsWeights(folder / kWeightsFile, dtype);
  if (is_current && is_saved) return false;
  const DType type = dtype.value_or(DType::kF32);
  const std::vector<int32_t> learnt_ids = ListIds(trained_on, config.vocab_size, /*seen=*/true);
  if (lora.present()) {
    const AdapterInfo info = {
        .lora = lora, .base_model = source.base.name, .base_revision = source.base.revision};
    WriteTunedGenerationConfig(config, source.generation_folder(), folder, learnt_ids);
    if (std::filesystem::exists(source.base.folder / kRunFile)) PinBase(source.base.folder, folder);
    SavePeftAdapter(learner.context(), info, config, masters, type, source.base.folder, folder);
  } else {
    WriteTunedHfConfig(config, type, source.generation_folder(), folder, learnt_ids);
    SaveHfWeights(learner.context(), config, masters, type, folder);
  }
  return true;
}

}  // namespace lapidary
