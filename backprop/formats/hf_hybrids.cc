#include "backprop/formats/hf_hybrids.h"

#include <cmath>

#include "backprop/formats/hf_classes.h"
#include "backprop/formats/hf_layers.h"
#include "util/error.h"
#include "util/integer.h"

namespace lapidary {
namespace {

const char* RecurrentLayerType(Family family) {
  return family == Family::kQwen35 ? "linear_attention" : "conv";
}

bool HasAttention(const Settings& settings, Family family, int64_t index) {
  if (settings.Has("layer_types"))
    return IsListedAsGlobal(settings, index, RecurrentLayerType(family));
  if (family == Family::kLfm2) {
    return !settings.Has("full_attn_idxs") ||
           std::ranges::count(settings.TokenIds("full_attn_idxs"), index) > 0;
  }
  const int64_t period = settings.Integer("full_attention_interval");
  settings.Expect(period > 0, "full_attention_interval", "above 0");
  return (index + 1) % period == 0;
}

// 0 for the whole head.
int64_t ReadRotatedSize(const Settings& settings, int64_t head_size) {
  constexpr const char* kKey = "partial_rotary_factor";
  const Settings scaling = settings.Object("rope_scaling");
  const Settings rope = scaling.values().empty() ? settings.Object("rope_parameters") : scaling;
  const Settings& source = rope.Has(kKey) ? rope : settings;
  const double size = source.NumberOr(kKey, 1) * static_cast<double>(head_size);
  source.Expect(size >= 2 && size <= static_cast<double>(head_size), kKey,
                "at most 1, and enough for a pair");
  return static_cast<int64_t>(size) % head_size;
}

int64_t ReadLfm2FeedForwardSize(const Settings& settings) {
  const int64_t stated = settings.IntegerOr("block_ff_dim", settings.Integer("intermediate_size"));
  if (!settings.Flag("block_auto_adjust_ff_dim")) return stated;
  const int64_t size = 2 * stated / 3;
  if (!settings.Has("block_ffn_dim_multiplier")) return size;
  const double factor = settings.Number("block_ffn_dim_multiplier");
  const int64_t multiple = settings.Integer("block_multiple_of");
  settings.Expect(factor > 0 && factor <= 1024, "block_ffn_dim_multiplier", "from 0 to 1024");
  settings.Expect(multiple > 0, "block_multiple_of", "above 0");
  return RoundUp(static_cast<int64_t>(factor * static_cast<double>(size)), multiple);
}

}  // namespace

ModelConfig WithHybridSettings(ModelConfig config, const Settings& settings) {
  const bool is_qwen = config.family == Family::kQwen35;
  for (int64_t index = 0; index < std::ssize(config.layers); ++index) {
    LayerConfig& layer = config.layers[index];
    if (!HasAttention(settings, config.family, index))
      layer.mixer = is_qwen ? Mixer::kDeltaNet : Mixer::kConvolution;
    if (is_qwen) {
      layer.rope.rotated_size = ReadRotatedSize(settings, layer.head_size);
    } else {
      layer.feed_forward_size = ReadLfm2FeedForwardSize(settings);
    }
  }
  if (is_qwen) {
    settings.Expect(config.activation == Activation::kSilu, "hidden_act", "silu");
    config.gated_attention = true;
    config.convolution_taps = settings.Integer("linear_conv_kernel_dim");
    config.delta_heads = {.key_heads = settings.Integer("linear_num_key_heads"),
                          .value_heads = settings.Integer("linear_num_value_heads"),
                          .key_size = settings.Integer("linear_key_head_dim"),
                          .value_size = settings.Integer("linear_value_head_dim")};
    return config;
  }
  config.convolution_taps = settings.Integer("conv_L_cache");
  config.convolution_bias = settings.Flag("conv_bias");
  config.norm_epsilon = settings.Number("norm_eps");
  if (settings.Has("tie_embedding")) config.tied_head = settings.Flag("tie_embedding");
  // transformers reads no key for these.
  config.activation = Activation::kSilu;
  config.attention_dropout = 0;
  return config;
}

Json HybridToJson(const ModelConfig& config, Json rope_scaling) {
  const LayerConfig& first = config.layers.front();
  Json types;
  std::vector<int64_t> attending;
  for (const LayerConfig& layer : config.layers) {
    const bool attends = layer.mixer == Mixer::kAttention;
    if (attends) attending.push_back(std::ssize(types));
    types.push_back(attends ? kGlobalLayer : RecurrentLayerType(config.family));
  }
  if (config.family == Family::kLfm2) {
    return {{"layer_types", types},
            {"full_attn_idxs", attending},
            {"conv_L_cache", config.convolution_taps},
            {"conv_bias", config.convolution_bias},
            {"norm_eps", config.norm_epsilon},
            {"tie_embedding", config.tied_head},
            {"block_ff_dim", first.feed_forward_size},
            {"block_auto_adjust_ff_dim", false}};
  }
  const auto head_size = static_cast<double>(first.head_size);
  const auto rotated = static_cast<double>(first.rope.rotated_size);
  double share = rotated > 0 ? rotated / head_size : 1;
  if (share * head_size < rotated) share = std::nextafter(share, 1.0);
  Json rope = std::move(rope_scaling);
  if (rope.is_null()) rope["rope_type"] = "default";
  rope.update({{"rope_theta", first.rope.theta}, {"partial_rotary_factor", share}});
  const auto& [key_heads, value_heads, key_size, value_size] = config.delta_heads;
  return {{"layer_types", types},
          {"full_attention_interval", attending.empty() ? types.size() + 1 : attending[0] + 1},
          {"rope_parameters", rope},
          {"partial_rotary_factor", share},
          {"linear_conv_kernel_dim", config.convolution_taps},
          {"linear_num_key_heads", key_heads},
          {"linear_num_value_heads", value_heads},
          {"linear_key_head_dim", key_size},
          {"linear_value_head_dim", value_size}};
}

}  // namespace lapidary
