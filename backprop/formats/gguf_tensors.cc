#include "backprop/formats/gguf_tensors.h"

#include <map>
#include <numeric>

#include "backprop/formats/hf_names.h"

namespace lapidary {
namespace {

using GgufRenaming = std::pair<std::string_view, std::string_view>;

constexpr auto kGgufStems = std::to_array<GgufRenaming>({
    {"embedding", "token_embd"},
    {"final_norm", "output_norm"},
    {"head", "output"},
    {"attention.pre_norm", "attn_norm"},
    {"attention.query", "attn_q"},
    {"attention.key", "attn_k"},
    {"attention.value", "attn_v"},
    {"attention.query_norm", "attn_q_norm"},
    {"attention.key_norm", "attn_k_norm"},
    {"attention.output", "attn_output"},
    {"attention.post_norm", "post_attention_norm"},
    {"feed_forward.pre_norm", "ffn_norm"},
    {"feed_forward.gate", "ffn_gate"},
    {"feed_forward.up", "ffn_up"},
    {"feed_forward.down", "ffn_down"},
    {"feed_forward.post_norm", "post_ffw_norm"},
    {kPerLayerEmbedding, "per_layer_token_embd"},
    {"per_layer_projection", "per_layer_model_proj"},
    {"per_layer_norm", "per_layer_proj_norm"},
    {"per_layer.input_gate", "inp_gate"},
    {"per_layer.input_projection", "proj"},
    {"per_layer.post_norm", "post_norm"},
    {"scale", "layer_output_scale"},
    {"delta_net.qkv", "attn_qkv"},
    {"delta_net.strength", "ssm_beta"},
    {"delta_net.decay", "ssm_alpha"},
    {"delta_net.output_gate", "attn_gate"},
    {"delta_net.filter", "ssm_conv1d"},
    {"delta_net.head_norm", "ssm_norm"},
    {"delta_net.delta_output", "ssm_out"},
    {"convolution.convolution_input", "shortconv.in_proj"},
    {"convolution.filter", "shortconv.conv"},
    {"convolution.convolution_output", "shortconv.out_proj"},
});

// Each role's whole name, less any block. Where two have one name, the first is meant.
using GgufNames = std::vector<std::pair<std::string, std::string>>;

GgufNames ListGgufNames(Family family) {
  GgufNames names = {{"delta_net.log_rate", "ssm_a"}, {"delta_net.step_bias", "ssm_dt.bias"}};
  if (family == Family::kQwen35)
    names.emplace_back("feed_forward.pre_norm", "post_attention_norm.weight");
  if (family == Family::kLfm2) names.emplace_back("final_norm", "token_embd_norm.weight");
  for (const auto& [role, stem] : kGgufStems) {
    names.emplace_back(role, Format("{}.weight", stem));
    names.emplace_back(Format("{}.bias", role), Format("{}.bias", stem));
  }
  return names;
}

const GgufNames& GgufNamesOf(Family family) {
  thread_local std::map<Family, GgufNames> lists;
  GgufNames& names = lists[family];
  if (names.empty()) names = ListGgufNames(family);
  return names;
}

std::string_view WithoutLayer(std::string_view name) {
  const std::optional<int64_t> layer = LayerOf(name);
  return layer ? name.substr(Format("layers.{}.", *layer).size()) : name;
}

// Output i of each head's half h goes to 2 i + h.
std::vector<int64_t> PairHalves(int64_t heads, int64_t head_size) {
  std::vector<int64_t> places(heads * head_size);
  const int64_t half_size = head_size / 2;
  for (int64_t output = 0; output < std::ssize(places); ++output) {
    const int64_t in_head = output % head_size;
    places[output] = output - in_head + in_head % half_size * 2 + in_head / half_size;
  }
  return places;
}

// In llama.cpp, value head j reads key head j % key_heads. `before` places come before the heads'.
std::vector<int64_t> DealValueHeads(const DeltaHeads& heads, int64_t head_size, int64_t before) {
  if (heads.group() == 1) return {};
  std::vector<int64_t> places(before + heads.value_heads * head_size);
  std::iota(places.begin(), places.begin() + before, 0);
  for (int64_t head = 0; head < heads.value_heads; ++head) {
    const int64_t stored = head % heads.group() * heads.key_heads + head / heads.group();
    const auto first = places.begin() + before + head * head_size;
    std::iota(first, first + head_size, before + stored * head_size);
  }
  return places;
}

}  // namespace

std::string_view RoleOf(const Parameter& parameter) {
  const std::string_view role = WithoutLayer(parameter.name);
  return parameter.kind == Parameter::Kind::kBias ? role.substr(0, role.rfind('.')) : role;
}

std::string GgufTensorName(Family family, const Parameter& parameter) {
  const std::optional<int64_t> layer = LayerOf(parameter.name);
  const std::string_view wanted = WithoutLayer(parameter.name);
  for (const auto& [role, name] : GgufNamesOf(family)) {
    if (role == wanted) return layer ? Format("blk.{}.{}", *layer, name) : name;
  }
  Fail("GGUF has no name for the parameter {}", parameter.name);
}

std::optional<Parameter> ParameterOfGgufTensor(Family family, std::string_view tensor) {
  constexpr std::string_view kBlock = "blk.";
  std::string layer;
  if (tensor.starts_with(kBlock)) {
    tensor.remove_prefix(kBlock.size());
    layer = Format("layers.{}", tensor.substr(0, tensor.find('.') + 1));
    tensor.remove_prefix(tensor.find('.') + 1);
  }
  for (const auto& [role, name] : GgufNamesOf(family)) {
    if (tensor != name) continue;
    return Parameter{
        .name = layer + role,
        .kind = role.ends_with(".bias") ? Parameter::Kind::kBias : Parameter::Kind::kMatrix};
  }
  return std::nullopt;
}

Reordering GgufOrder(const GgufArchitecture& architecture, const ModelConfig& config,
                     const Parameter& parameter) {
  const std::string_view role = RoleOf(parameter);
  const LayerConfig& layer = config.layers.front();
  if (architecture.turns_neighbours() && (role == "attention.query" || role == "attention.key")) {
    return {.places = PairHalves(role == "attention.key" ? layer.kv_heads : layer.query_heads,
                                 layer.head_size),
            .of_columns = parameter.kind == Parameter::Kind::kBias};
  }
  const DeltaHeads& heads = config.delta_heads;
  if (!role.starts_with("delta_net.") || role.ends_with(kHeadNorm) ||
      std::ranges::count(config.layers, Mixer::kDeltaNet, &LayerConfig::mixer) == 0) {
    return {};
  }
  const std::string_view part = role.substr(role.find('.') + 1);
  const bool has_keys = part == "qkv" || part == "filter";
  const bool has_values = has_keys || part == "output_gate" || part == "delta_output";
  return {.places = DealValueHeads(heads, has_values ? heads.value_size : 1,
                                   has_keys ? heads.ValueCol(0) : 0),
          .of_columns = part == "delta_output" || part == "log_rate" || part == "step_bias"};
}

}  // namespace lapidary
