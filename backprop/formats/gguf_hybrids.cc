#include "backprop/formats/gguf_hybrids.h"

#include <algorithm>

namespace lapidary {
namespace {

void DescribeConvolutions(GgufConfig& gguf) {
  const ModelConfig& model = gguf.model;
  const LayerConfig& first = model.layers.front();
  gguf.RequireSupport(!model.convolution_bias, "conv_bias");
  gguf.RequireSupport(first.query_heads * first.head_size == model.width,
                      "heads that do not add up to the width (head_dim)");
  std::vector<int32_t> kv_heads;
  kv_heads.reserve(model.layers.size());
  for (const LayerConfig& layer : model.layers)
    kv_heads.push_back(layer.mixer == Mixer::kAttention ? static_cast<int32_t>(layer.kv_heads) : 0);
  gguf.Set("attention.head_count_kv", kv_heads);
  gguf.SetInteger("shortconv.l_cache", model.convolution_taps);
}

void DescribeDeltaNets(GgufConfig& gguf) {
  const ModelConfig& model = gguf.model;
  const DeltaHeads& heads = model.delta_heads;
  gguf.RequireSupport(heads.key_size == heads.value_size,
                      "linear_value_head_dim that differs from linear_key_head_dim");
  const int64_t period = std::ranges::find(model.layers, Mixer::kAttention, &LayerConfig::mixer) -
                         model.layers.begin() + 1;
  for (int64_t index = 0; index < std::ssize(model.layers); ++index) {
    gguf.RequireSupport(
        (model.layers[index].mixer == Mixer::kAttention) == ((index + 1) % period == 0),
        "irregular layer_types");
  }
  gguf.SetInteger("full_attention_interval", period);
  gguf.SetInteger("ssm.conv_kernel", model.convolution_taps);
  gguf.SetInteger("ssm.state_size", heads.key_size);
  gguf.SetInteger("ssm.group_count", heads.key_heads);
  gguf.SetInteger("ssm.time_step_rank", heads.value_heads);
  gguf.SetInteger("ssm.inner_size", heads.output_cols());

  const LayerConfig& first = model.layers.front();
  const int64_t rotated = first.rope.rotated_size > 0 ? first.rope.rotated_size : first.head_size;
  gguf.SetInteger("rope.dimension_count", rotated);
  // The pairs take turns at an image's three axes. In text, all three are the position.
  const auto pairs = static_cast<int32_t>(rotated / 2);
  gguf.Set("rope.dimension_sections", std::vector{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
}

ModelConfig WithConvolutions(ModelConfig config, const GgufKeys& keys) {
  const auto kv_heads = keys.file.Get<std::vector<int32_t>>(keys.Name("attention.head_count_kv"));
  Require(kv_heads.size() == config.layers.size(),
          "{}: head_count_kv does not have an entry for each layer", keys.file.source());
  for (size_t index = 0; index < kv_heads.size(); ++index) {
    LayerConfig& layer = config.layers[index];
    if (kv_heads[index] == 0) layer.mixer = Mixer::kConvolution;
    layer.kv_heads = std::max(std::ranges::max(kv_heads), 1);
  }
  config.convolution_taps = keys.Integer("shortconv.l_cache");
  return config;
}

ModelConfig WithDeltaNets(ModelConfig config, const GgufKeys& keys) {
  // The last blocks may only predict further tokens.
  const int64_t layers = std::ssize(config.layers) - keys.Integer("nextn_predict_layers", 0);
  const int64_t period = keys.Integer("full_attention_interval", 4);
  const int64_t value_heads = keys.Integer("ssm.time_step_rank");
  Require(std::min({layers, period, value_heads}) > 0,
          "{}: its layers, full_attention_interval and time_step_rank must be above 0",
          keys.file.source());
  config.layers.resize(layers);
  for (int64_t index = 0; index < layers; ++index) {
    LayerConfig& layer = config.layers[index];
    if ((index + 1) % period != 0) layer.mixer = Mixer::kDeltaNet;
    const int64_t rotated = keys.Integer("rope.dimension_count", layer.head_size);
    if (rotated != layer.head_size) layer.rope.rotated_size = rotated;
  }
  config.gated_attention = true;
  config.convolution_taps = keys.Integer("ssm.conv_kernel");
  config.delta_heads = {.key_heads = keys.Integer("ssm.group_count"),
                        .value_heads = value_heads,
                        .key_size = keys.Integer("ssm.state_size"),
                        .value_size = keys.Integer("ssm.inner_size") / value_heads};
  return config;
}

}  // namespace

void DescribeMixers(GgufConfig& gguf) {
  gguf.model.family == Family::kLfm2 ? DescribeConvolutions(gguf) : DescribeDeltaNets(gguf);
}

ModelConfig WithGgufMixers(ModelConfig config, const GgufKeys& keys) {
  return config.family == Family::kLfm2 ? WithConvolutions(std::move(config), keys)
                                        : WithDeltaNets(std::move(config), keys);
}

}  // namespace lapidary
