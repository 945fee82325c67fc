#include "backprop/formats/hf_names.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <utility>

#include "backprop/formats/hf_classes.h"
#include "util/error.h"

namespace lapidary {
namespace {

using Renaming = std::pair<std::string_view, std::string_view>;

constexpr auto kOutsideLayers = std::to_array<Renaming>({
    {"embedding", "model.embed_tokens.weight"},
    {"final_norm", "model.norm.weight"},
    {"head", "lm_head.weight"},
    {"score", "score.weight"},
    {kPerLayerEmbedding, "model.embed_tokens_per_layer.weight"},
    {"per_layer_projection", "model.per_layer_model_projection.weight"},
    {"per_layer_norm", "model.per_layer_projection_norm.weight"},
    // Despite their names, these replace the rows.
    {"embedding.rows", "model.embed_tokens.token_adapter.trainable_tokens_delta"},
    {"head.rows", "lm_head.token_adapter.trainable_tokens_delta"},
});

// All but the linear layers.
constexpr auto kInLayers = std::to_array<Renaming>({
    {"attention.pre_norm", "input_layernorm.weight"},
    {"attention.query_norm", "self_attn.q_norm.weight"},
    {"attention.key_norm", "self_attn.k_norm.weight"},
    {"attention.post_norm", "post_attention_layernorm.weight"},
    {"feed_forward.pre_norm", "pre_feedforward_layernorm.weight"},
    {"feed_forward.post_norm", "post_feedforward_layernorm.weight"},
    {"per_layer.post_norm", "post_per_layer_input_norm.weight"},
    {"scale", "layer_scalar"},
    {"delta_net.filter", "linear_attn.conv1d.weight"},
    {"delta_net.log_rate", "linear_attn.A_log"},
    {"delta_net.step_bias", "linear_attn.dt_bias"},
    {"delta_net.head_norm", "linear_attn.norm.weight"},
});

constexpr auto kInLfm2Layers = std::to_array<Renaming>({
    {"attention.pre_norm", "operator_norm.weight"},
    {"attention.query_norm", "self_attn.q_layernorm.weight"},
    {"attention.key_norm", "self_attn.k_layernorm.weight"},
    {"feed_forward.pre_norm", "ffn_norm.weight"},
    {"convolution.filter", "conv.conv.weight"},
    {"convolution.filter.bias", "conv.conv.bias"},
});

constexpr auto kLinearParts = std::to_array<Renaming>({
    {"", ".weight"},
    {".bias", ".bias"},
    {".lora_a", ".lora_A.weight"},
    {".lora_b", ".lora_B.weight"},
});

std::optional<std::string> NameInLayer(const ModelConfig& config, std::string_view parameter,
                                       int64_t layer) {
  for (const LinearName& linear : HfClassOf(config.family).linears) {
    const std::string path = linear.Path(layer);
    if (!parameter.starts_with(path)) continue;
    for (const auto& [part, hf_part] : kLinearParts) {
      if (parameter.substr(path.size()) != part) continue;
      return Format("model.{}{}", linear.HfPath(layer), hf_part);
    }
  }
  std::string_view role = parameter.substr(Format("layers.{}", layer).size());
  if (!role.starts_with('.')) return std::nullopt;
  role.remove_prefix(1);
  std::span<const Renaming> names = kInLayers;
  if (config.family == Family::kLfm2) {
    names = kInLfm2Layers;
  } else if (!config.post_norms && role == "feed_forward.pre_norm") {
    role = "attention.post_norm";  // transformers then names that norm for what it follows.
  }
  for (const auto& [name, hf_name] : names) {
    if (role == name) return Format("model.layers.{}.{}", layer, hf_name);
  }
  return std::nullopt;
}

}  // namespace

std::string LinearName::Path(int64_t layer) const {
  return Format("layers.{}.{}.{}", layer, branch, name);
}

std::string LinearName::HfPath(int64_t layer) const {
  return Format("layers.{}.{}{}{}", layer, hf_branch, hf_branch.empty() ? "" : ".", hf_name);
}

bool LinearName::SuitsMixer(Mixer mixer) const {
  constexpr std::array kBranches = {"attention", "delta_net", "convolution"};  // In Mixer's order.
  return std::ranges::count(kBranches, branch) == 0 ||
         branch == kBranches.at(static_cast<size_t>(mixer));
}

std::optional<int64_t> LayerOf(std::string_view name) {
  constexpr std::string_view kLayers = "layers.";
  if (!name.starts_with(kLayers)) return std::nullopt;
  uint32_t layer = 0;
  const char* end = name.data() + name.size();
  if (std::from_chars(name.data() + kLayers.size(), end, layer).ec != std::errc()) return {};
  return layer;
}

std::string HfTensorName(const ModelConfig& config, std::string_view parameter) {
  if (config.family == Family::kLfm2 && parameter == "final_norm")
    return "model.embedding_norm.weight";
  for (const auto& [name, hf_name] : kOutsideLayers) {
    if (parameter == name) return std::string(hf_name);
  }
  if (const std::optional<int64_t> layer = LayerOf(parameter)) {
    if (std::optional<std::string> name = NameInLayer(config, parameter, *layer)) return *name;
  }
  Fail("transformers has no name for the parameter {}", parameter);
}

void RequireHfNames(const ModelConfig& config, std::span<const Parameter> parameters) {
  std::map<std::string, std::string_view> owners;
  for (const Parameter& parameter : parameters) {
    const auto [taken, is_new] =
        owners.emplace(HfTensorName(config, parameter.name), parameter.name);
    Require(is_new, "the parameters {} and {} would both be saved as {}", taken->second,
            parameter.name, taken->first);
  }
}

std::optional<std::string> TextModelName(std::string_view stored) {
  if (stored.ends_with(".rotary_emb.inv_freq")) return std::nullopt;
  constexpr std::string_view kModel = "model.";
  const std::string_view part = stored.substr(stored.starts_with(kModel) ? kModel.size() : 0);
  for (const std::string_view tower :
       {"vision_tower.", "multi_modal_projector.", "audio_tower.", "embed_vision.", "embed_audio.",
        "vision_embedder.", "visual.", "mtp."}) {
    if (part.starts_with(tower)) return std::nullopt;
  }
  for (const auto& [from, to] :
       {Renaming("language_model.", ""), Renaming("model.language_model.", "model.")}) {
    if (stored.starts_with(from)) return Format("{}{}", to, stored.substr(from.size()));
  }
  return std::string(stored);
}

std::string MultimodalName(std::string text_model_name) {
  if (text_model_name.starts_with("model."))
    text_model_name.insert(text_model_name.find('.') + 1, "language_model.");
  return text_model_name;
}

bool IsDeadTensor(const ModelConfig& config, std::string_view name) {
  const std::optional<int64_t> layer = LayerOf(name.substr(name.find('.') + 1));
  if (!layer || std::cmp_less(*layer, config.first_shared_layer()) ||
      *layer >= std::ssize(config.layers)) {
    return false;
  }
  return std::ranges::any_of(std::array{"k_proj", "v_proj", "k_norm"}, [&](const char* module) {
    return name.starts_with(Format("model.layers.{}.self_attn.{}.", *layer, module));
  });
}

}  // namespace lapidary
