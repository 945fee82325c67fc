#include "train/export/trimmed_model.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <span>

#include "backprop/formats/hf_config.h"
#include "backprop/formats/hf_config_reading.h"
#include "backprop/formats/hf_weights.h"
#include "train/export/export_settings.h"
#include "train/export/hf_export.h"
#include "util/io/temporary_folders.h"
#include "util/job.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

using IdVisitor = std::function<void(int32_t&)>;

// In a number, or in lists of them at any depth.
void VisitIdsIn(Json& value, const IdVisitor& visit) {
  if (value.is_array()) {
    for (Json& inner : value) VisitIdsIn(inner, visit);
  } else if (value.is_number_unsigned() && value <= INT32_MAX) {
    int32_t id = value;
    visit(id);
    value = id;
  }
}

// All that config.json and generation_config.json name, bar the tokens that they suppress.
void VisitNamedIds(ModelConfig& config, Json& generation, const IdVisitor& visit) {
  visit(config.bos_id);
  visit(config.pad_id);
  std::ranges::for_each(config.eos_ids, visit);
  for (auto& [key, value] : generation.get_ref<Json::object_t&>()) {
    if (key.ends_with("_token_id") || key.ends_with("_words_ids")) VisitIdsIn(value, visit);
    if (key != "sequence_bias" || !value.is_array()) continue;
    for (Json& ids_and_bias : value) {
      if (ids_and_bias.is_array() && !ids_and_bias.empty()) VisitIdsIn(ids_and_bias[0], visit);
    }
  }
}

// Of the source's, as a trimmed model must have them. Returns its config.
ModelConfig WriteRenumberedConfigs(const ModelSource& source, const TokenSubset& subset,
                                   DType dtype, const fs::path& folder) {
  const std::vector<int32_t> new_ids = subset.NewIds();
  const auto renumber = [&](int32_t& id) {
    id = id >= 0 && id < std::ssize(new_ids) ? new_ids[id] : -1;
  };
  ModelConfig config = source.config;
  config.vocab_size = CountRows(source.config, subset);
  const Settings stated = ReadGenerationSettings(source.generation_folder());
  Json generation = stated.values();
  VisitNamedIds(config, generation, renumber);
  std::erase(config.eos_ids, -1);
  for (const char* key : {"suppress_tokens", "begin_suppress_tokens"}) {
    if (!stated.Has(key)) continue;
    std::vector<int32_t> ids = stated.TokenIds(key);
    std::ranges::for_each(ids, renumber);
    std::erase(ids, -1);
    generation[key] = ids;
  }
  WriteJsonFile(folder / kGenerationConfigFile, generation);
  WriteTunedHfConfig(config, dtype, folder, folder);
  return config;
}

// From the model in `from`, whose tables keep these rows. Returns the type of the embedding.
DType CopyWeights(Backend& backend, const ModelConfig& config, const fs::path& from,
                  std::span<const int32_t> rows, const fs::path& folder) {
  std::vector<Parameter> parameters;
  Context::Plan(backend, DType::kF32, [&](Context& planning) {
    parameters = Model(planning, config, 1, Model::Mode::kFrozen).parameters();
    LoadHfWeights(planning, config, parameters, from);  // Checks the names and shapes.
  });
  StoredTensors stored = OpenHfWeights(config, from);
  std::vector<TensorDescription> tensors;
  for (const Parameter& parameter : parameters) {
    TensorDescription& tensor = tensors.emplace_back();
    tensor.name = HfTensorName(config, parameter.name);
    const Matrix& matrix = stored.tensors().at(tensor.name).matrix;
    tensor.dtype = matrix.dtype;
    tensor.shape = parameter.shape();
    if (parameter.kind == Parameter::Kind::kTable) tensor.shape[0] = std::ssize(rows);
  }
  const auto fill = [&](size_t index, const Matrix& host) {
    ThrowIfStopped();
    const StoredTensors::Tensor& tensor = stored.tensors().at(tensors[index].name);
    const Matrix& matrix = tensor.matrix;
    const bool is_table = parameters[index].kind == Parameter::Kind::kTable;
    for (int64_t row = 0; row < host.rows; ++row) {
      std::memcpy(host.Address(row, 0), matrix.Address(is_table ? rows[row] : row, 0),
                  BytesOf(host.dtype, host.cols));
    }
    tensor.file->Release(matrix);
  };
  WriteSafetensors(folder / kWeightsFile, tensors, {{"format", "pt"}}, fill);
  return stored.tensors().at(HfTensorName(config, "embedding")).matrix.dtype;
}

}  // namespace

std::vector<int32_t> IdsInConfigs(const ModelSource& source) {
  ModelConfig config = source.config;
  Json generation = ReadGenerationSettings(source.generation_folder()).values();
  std::vector<int32_t> ids;
  VisitNamedIds(config, generation, [&](int32_t id) { ids.push_back(id); });
  return ids;
}

int64_t CountRows(const ModelConfig& config, const TokenSubset& subset) {
  return std::ranges::count_if(subset.OldIds(), [&](int32_t id) { return id < config.vocab_size; });
}

ModelConfig WriteTrimmedModel(Backend& backend, ThreadPool& pool, const ModelSource& trained,
                              const TokenSubset& subset, const fs::path& folder) {
  const ExportSettings settings = ExportSettings::Of(trained);
  const ModelSource source = settings.Lengthened(trained);
  const StagingFolder scratch(folder / "merged");
  fs::path weights = source.base.folder;
  if (!source.adapter.empty() || source.of_gguf) {
    weights = scratch.path() / "model";
    ExportForTransformers(backend, pool, trained, {.out = weights});
  }
  std::vector<int32_t> rows = subset.OldIds();
  rows.resize(CountRows(source.config, subset));
  const DType dtype = CopyWeights(backend, source.config, weights, rows, folder);

  settings.WriteTextFiles(source, folder);
  subset.ToTokenizer().Save(folder);
  RemoveOverriddenChatTemplates(folder);
  if (RunFactsOf(source).trained_on_chats.value_or(false) || source.config.classifier.present())
    WriteUsage(source, {}, folder);
  return WriteRenumberedConfigs(source, subset, dtype, folder);
}

}  // namespace lapidary
