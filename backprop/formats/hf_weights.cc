#include "backprop/formats/hf_weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <deque>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "compression/float16.h"
#include "util/error.h"
#include "util/io/json.h"
#include "util/io/safetensors.h"

namespace lapidary {
namespace {

constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";

using Renaming = std::pair<std::string_view, std::string_view>;

constexpr auto kLayerModules = std::to_array<Renaming>({
    {"attention.pre_norm", "input_layernorm"},
    {"attention.query", "self_attn.q_proj"},
    {"attention.key", "self_attn.k_proj"},
    {"attention.value", "self_attn.v_proj"},
    {"attention.query_norm", "self_attn.q_norm"},
    {"attention.key_norm", "self_attn.k_norm"},
    {"attention.output", "self_attn.o_proj"},
    {"attention.post_norm", "post_attention_layernorm"},
    {"feed_forward.pre_norm", "pre_feedforward_layernorm"},
    {"feed_forward.gate", "mlp.gate_proj"},
    {"feed_forward.up", "mlp.up_proj"},
    {"feed_forward.down", "mlp.down_proj"},
    {"feed_forward.post_norm", "post_feedforward_layernorm"},
});

// The name that a multimodal model's tensor has in the text model alone.
std::string TextModelName(const std::string& name) {
  for (const auto& [from, to] :
       {Renaming("language_model.", ""), Renaming("model.language_model.", "model.")}) {
    if (name.starts_with(from)) return std::string(to) + name.substr(from.size());
  }
  return name;
}

bool IsVisionTensor(std::string_view name) {
  constexpr std::string_view kWrapper = "model.";
  if (name.starts_with(kWrapper)) name.remove_prefix(kWrapper.size());
  return name.starts_with("vision_tower.") || name.starts_with("multi_modal_projector.");
}

std::set<std::filesystem::path> WeightFiles(const std::filesystem::path& folder) {
  if (std::filesystem::exists(folder / kWeightsFile)) return {folder / kWeightsFile};
  const std::filesystem::path index_path = folder / kIndexFile;
  Require(std::filesystem::exists(index_path),
          "{} has neither {} nor {}: a model needs weights, saved as safetensors", folder.string(),
          kWeightsFile, kIndexFile);
  const Json index = ReadJsonFile(index_path);
  Require(index.contains("weight_map"), "{} has no weight_map", index_path.string());
  std::set<std::filesystem::path> files;
  for (const Json& shard : index["weight_map"]) {
    if (!shard.is_string() || shard.get<std::string_view>().find('/') != std::string_view::npos) {
      Fail("{}: the shard {} must be the name of a file in the same folder", index_path.string(),
           Excerpt(shard));
    }
    files.insert(folder / shard.get<std::string>());
  }
  return files;
}

// The text model's tensors, from all of a folder's files.
std::map<std::string, Matrix> TextTensors(const std::deque<SafetensorsFile>& files) {
  std::map<std::string, Matrix> tensors;
  for (const SafetensorsFile& file : files) {
    for (const auto& [name, matrix] : file.tensors()) {
      if (IsVisionTensor(name)) continue;
      Require(IsFloat(matrix.dtype), "{}: tensor {} holds integers, but weights must be floats",
              file.path().string(), name);
      Require(tensors.emplace(TextModelName(name), matrix).second,
              "{}: tensor {} is stored a second time", file.path().string(), name);
    }
  }
  return tensors;
}

// Some tools save a tied head as a second copy of the embedding.
void DropTiedCopy(std::map<std::string, Matrix>& tensors, const std::filesystem::path& folder) {
  if (!tensors.contains(kHead) || !tensors.contains(kEmbedding)) return;
  const Matrix& head = tensors.at(kHead);
  const Matrix& embedding = tensors.at(kEmbedding);
  Require(head.bytes() == embedding.bytes() &&
              std::memcmp(head.data, embedding.data, head.bytes()) == 0,
          "{}: {} differs from {}; to use both, set tie_word_embeddings to false in config.json",
          folder.string(), kHead, kEmbedding);
  tensors.erase(kHead);
}

}  // namespace

std::string HfTensorName(const ModelConfig& config, std::string_view parameter) {
  if (parameter == "embedding") return kEmbedding;
  if (parameter == "final_norm") return "model.norm.weight";
  if (parameter == "head") return kHead;

  constexpr std::string_view kLayers = "layers.";
  const std::string_view layer = parameter.substr(0, parameter.find('.', kLayers.size()) + 1);
  std::string_view role = parameter.substr(layer.size());
  // Without post-norms, transformers names the feed-forward's norm for what it follows.
  if (!config.post_norms && role == "feed_forward.pre_norm") role = "attention.post_norm";
  for (const auto& [known, module] : kLayerModules) {
    if (layer.starts_with(kLayers) && role == known) {
      return Format("model.{}{}.weight", layer, module);
    }
  }
  Fail("transformers has no name for the parameter {}", parameter);
}

void LoadHfWeights(Context& context, const ModelConfig& config,
                   std::span<const Parameter> parameters, const std::filesystem::path& folder) {
  std::deque<SafetensorsFile> files;
  for (const std::filesystem::path& path : WeightFiles(folder)) files.emplace_back(path);
  std::map<std::string, Matrix> tensors = TextTensors(files);
  if (config.tied_head) DropTiedCopy(tensors, folder);

  // Everything is checked before the slow part begins.
  std::vector<Matrix> sources;
  for (const Parameter& parameter : parameters) {
    const std::string name = HfTensorName(config, parameter.name);
    const auto found = tensors.extract(name);
    Require(!found.empty(), "{}: the weights lack tensor {}, which config.json calls for",
            folder.string(), name);
    const Matrix& stored = sources.emplace_back(found.mapped());
    const Matrix& value = parameter.value;
    Require(stored.rows == value.rows && stored.cols == value.cols,
            "{}: tensor {} is [{}, {}], but config.json calls for [{}, {}]", folder.string(), name,
            stored.rows, stored.cols, value.rows, value.cols);
  }
  if (!tensors.empty()) {
    Fail("{}: the weights hold tensor {}, for which config.json has no place", folder.string(),
         tensors.begin()->first);
  }
  for (size_t i = 0; i < parameters.size(); ++i) context.Upload(sources[i], parameters[i].value);
}

void SaveHfWeights(Context& context, const ModelConfig& config,
                   std::span<const Parameter> parameters, DType dtype,
                   const std::filesystem::path& folder) {
  std::vector<TensorDescription> tensors;
  for (const Parameter& parameter : parameters) {
    const Matrix& value = parameter.value;
    tensors.push_back({.name = HfTensorName(config, parameter.name),
                       .dtype = dtype,
                       .shape = parameter.is_vector() ? std::vector{value.cols}
                                                      : std::vector{value.rows, value.cols}});
  }
  const auto fill = [&](size_t i, const Matrix& host) {
    context.Download(parameters[i].value, host);
    if (dtype != DType::kF16) return;
    Require(std::ranges::none_of(std::span(host.Row<uint16_t>(0), host.size()),
                                 [](uint16_t code) { return std::isinf(DecodeF16(code)); }),
            "{} is too large for fp16: use --save-dtype bf16 or fp32", tensors[i].name);
  };
  WriteSafetensors(folder / kWeightsFile, tensors, {{"format", "pt"}}, fill);
}

}  // namespace lapidary
