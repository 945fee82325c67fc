#include "backprop/formats/hf_weights.h"

#include <algorithm>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "backprop/formats/gguf_weights.h"
#include "backprop/formats/hf_config.h"
#include "backprop/formats/settings.h"
#include "util/error.h"

namespace lapidary {
namespace {

constexpr const char* kIndexFile = "model.safetensors.index.json";

void AddShards(const std::filesystem::path& folder, StoredTensors& stored) {
  const Settings index = Settings::Read(folder / kIndexFile);
  const Json& weight_map = index.Get("weight_map");
  index.Expect(weight_map.is_object(), "weight_map", "an object that names each tensor's shard");
  std::map<std::string, std::vector<std::string>> contents;
  for (const auto& [tensor, shard] : weight_map.items()) {
    if (!shard.is_string() || shard.get<std::string_view>().find('/') != std::string_view::npos) {
      Fail("{}: the shard {} must be the name of a file in the same folder", index.source(),
           Excerpt(shard));
    }
    contents[shard.get<std::string>()].push_back(tensor);
  }
  for (const auto& [shard, tensors] : contents) {
    Require(std::filesystem::exists(folder / shard),
            "{} lists the shard {}, which is missing: fetch or copy the model again",
            index.source(), shard);
    const SafetensorsFile& file = stored.AddFile(folder / shard);
    for (const std::string& tensor : tensors) {
      Require(file.tensors().contains(tensor),
              "{} places tensor {} in {}, which lacks it: fetch or copy the model again",
              index.source(), tensor, shard);
    }
  }
}

void AddWeightFiles(const std::filesystem::path& folder, StoredTensors& stored) {
  if (std::filesystem::exists(folder / kWeightsFile)) {
    stored.AddFile(folder / kWeightsFile);
    return;
  }
  if (std::filesystem::exists(folder / kIndexFile)) {
    AddShards(folder, stored);
    return;
  }
  for (const char* pickle : {"pytorch_model.bin", "pytorch_model.bin.index.json"}) {
    Require(!std::filesystem::exists(folder / pickle),
            "{} has {}, but only safetensors can be read: load the model in transformers and call "
            "save_pretrained",
            folder.string(), pickle);
  }
  Fail("{} has neither {} nor {}: a model needs weights, saved as safetensors", folder.string(),
       kWeightsFile, kIndexFile);
}

// Some tools save a tied matrix under both of its names, and some under the head's alone.
void KeepTiedHeadAsEmbedding(const ModelConfig& config, const std::filesystem::path& folder,
                             StoredTensors& stored) {
  const auto head = stored.tensors().extract(HfTensorName(config, "head"));
  if (head.empty()) return;
  const auto [embedding, added] =
      stored.tensors().emplace(HfTensorName(config, "embedding"), head.mapped());
  Require(added || StoredTensors::Equal(head.mapped(), embedding->second),
          "{}: {} differs from {}; to use both, set tie_word_embeddings to false in {}",
          folder.string(), head.key(), embedding->first, kConfigFile);
}

// What the user knows the weights as: a folder, or the GGUF file that it stands for.
std::filesystem::path OriginOf(const std::filesystem::path& folder) {
  return std::filesystem::is_symlink(folder / kGgufLink)
             ? std::filesystem::read_symlink(folder / kGgufLink)
             : folder;
}

bool HasParameter(std::span<const Parameter> parameters, std::string_view name) {
  return std::ranges::count(parameters, name, &Parameter::name) > 0;
}

// The base's tensors that no model here reads, under the names that they have in the result.
std::vector<CarriedTensor> ListUnread(const ModelConfig& config, const StoredTensors& base,
                                      bool keeps_towers) {
  std::vector<CarriedTensor> unread;
  for (const SafetensorsFile& file : base.files()) {
    for (const auto& [stored, matrix] : file.tensors()) {
      const std::optional<std::string> in_text_model = TextModelName(stored);
      if (!(in_text_model ? IsDeadTensor(config, *in_text_model) : keeps_towers)) continue;
      file.RequireReadable(stored);
      unread.push_back({.name = keeps_towers ? stored : in_text_model.value_or(stored),
                        .shape = file.ShapeOf(stored),
                        .stored = {.file = &file, .matrix = matrix}});
    }
  }
  return unread;
}

bool CarriesTensors(Family family) {
  return family == Family::kGemma4 || family == Family::kQwen35;
}

TensorNamer HfNamer(const ModelConfig& config) {
  return [&config](const Parameter& parameter) { return HfTensorName(config, parameter.name); };
}

}  // namespace

StoredTensors OpenHfWeights(const ModelConfig& config, const std::filesystem::path& folder) {
  StoredTensors stored;
  if (const std::filesystem::path origin = OriginOf(folder); IsGgufFile(origin)) {
    AddGgufTensors(config, origin, stored);
  } else {
    AddWeightFiles(folder, stored);
  }
  if (config.tied_head) KeepTiedHeadAsEmbedding(config, folder, stored);
  std::erase_if(stored.tensors(),
                [&](const auto& named) { return IsDeadTensor(config, named.first); });
  return stored;
}

MappedTable MapPerLayerEmbedding(const ModelConfig& config, const std::filesystem::path& folder) {
  if (config.per_layer_input_size == 0) return {};
  const auto stored = std::make_shared<StoredTensors>(OpenHfWeights(config, folder));
  const std::string name = HfTensorName(config, kPerLayerEmbedding);
  const auto found = stored->tensors().find(name);
  Require(found != stored->tensors().end() && found->second.matrix.rows == config.vocab_size &&
              found->second.matrix.cols == config.per_layer_width(),
          "{}: the weights lack a tensor {} of [{}, {}], which {} calls for",
          OriginOf(folder).string(), name, config.vocab_size, config.per_layer_width(),
          kConfigFile);
  return {.rows = found->second.matrix,
          .release = [stored, table = found->second] { table.file->Release(table.matrix); }};
}

bool KeepsTowers(const ModelConfig& config, const std::filesystem::path& base_folder) {
  if (!CarriesTensors(config.family) || config.classifier.present() || !IsMultimodal(base_folder))
    return false;
  // A run's checkpoint has the config of such a model, but only the weights that were trained.
  const StoredTensors base = OpenHfWeights(config, base_folder);
  return ListUnread(config, base, true).size() > ListUnread(config, base, false).size();
}

void LoadHfWeights(Context& context, const ModelConfig& config,
                   std::span<const Parameter> parameters, const std::filesystem::path& folder) {
  StoredTensors stored = OpenHfWeights(config, folder);
  // A model may be given another head in place of its own.
  const char* const head = config.classifier.present() ? "score" : "head";
  if (!HasParameter(parameters, head)) stored.tensors().erase(HfTensorName(config, head));
  if (config.per_layer_input_size > 0 && !HasParameter(parameters, kPerLayerEmbedding))
    stored.tensors().erase(HfTensorName(config, kPerLayerEmbedding));
  std::vector<Parameter> fitted(parameters.begin(), parameters.end());
  for (Parameter& table : fitted) {
    if (table.kind != Parameter::Kind::kTable || table.value.rows == config.vocab_size) continue;
    const int64_t shared = std::min(table.value.rows, config.vocab_size);
    const Matrix rest = table.value.Rows(shared, table.value.rows - shared);
    if (rest.rows > 0) context.Upload(HostMatrix(DType::kF32, rest.rows, rest.cols).view(), rest);
    table.value = table.value.Rows(0, shared);
    const auto found = stored.tensors().find(HfTensorName(config, table.name));
    if (found != stored.tensors().end() && found->second.matrix.rows == config.vocab_size)
      found->second.matrix = found->second.matrix.Rows(0, shared);
  }
  stored.Upload(context, fitted, HfNamer(config), OriginOf(folder).string(),
                IsGgufFile(OriginOf(folder)) ? "its header" : kConfigFile);
}

void SaveHfWeights(Context& context, const ModelConfig& config,
                   std::span<const Parameter> parameters, DType dtype,
                   const std::filesystem::path& folder, const std::filesystem::path& base_folder) {
  if (base_folder.empty() || !CarriesTensors(config.family)) {
    SaveParameters(context, parameters, HfNamer(config), dtype, folder / kWeightsFile);
    return;
  }
  StoredTensors base = OpenHfWeights(config, base_folder);
  const bool keeps_towers = KeepsTowers(config, base_folder);
  const auto name_of = [&](const Parameter& parameter) {
    const std::string name = HfTensorName(config, parameter.name);
    return keeps_towers ? MultimodalName(name) : name;
  };
  std::vector<CarriedTensor> carried = ListUnread(config, base, keeps_towers);
  if (config.per_layer_input_size > 0 && !HasParameter(parameters, kPerLayerEmbedding)) {
    carried.push_back({.name = name_of({.name = kPerLayerEmbedding}),
                       .shape = {config.vocab_size, config.per_layer_width()},
                       .stored = base.tensors().at(HfTensorName(config, kPerLayerEmbedding))});
  }
  SaveParameters(context, parameters, name_of, dtype, folder / kWeightsFile, carried);
}

}  // namespace lapidary
