#include "backprop/config.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/convolution.h"
#include "util/error.h"

namespace lapidary {
namespace {

void ValidateSharing(const ModelConfig& config, std::string_view source) {
  Require(config.kv_shared_layers >= 0 && config.kv_shared_layers < std::ssize(config.layers),
          "{}: num_kv_shared_layers is {}, but must be from 0 to {}", source,
          config.kv_shared_layers, config.layers.size() - 1);
  for (size_t index = config.first_shared_layer(); index < config.layers.size(); ++index) {
    const LayerConfig& layer = config.layers[index];
    const LayerConfig& donor = config.layers[config.DonorOf(index)];
    Require(
        &donor != &layer && donor.kv_heads == layer.kv_heads && donor.head_size == layer.head_size,
        "{}: layer {} is among num_kv_shared_layers, but no earlier layer of its type has keys "
        "and values that fit it",
        source, index);
  }
}

void ValidateMixers(const ModelConfig& config, std::string_view source) {
  if (!config.is_recurrent()) return;
  Require(config.kv_shared_layers == 0, "{}: only attention can share keys and values", source);
  Require(config.convolution_taps >= 2 && config.convolution_taps <= kMaxTaps,
          "{}: the convolution (linear_conv_kernel_dim or conv_L_cache) has {} taps, but must have "
          "from 2 to {}",
          source, config.convolution_taps, kMaxTaps);
  if (std::ranges::count(config.layers, Mixer::kDeltaNet, &LayerConfig::mixer) == 0) return;
  const auto& [key_heads, value_heads, key_size, value_size] = config.delta_heads;
  Require(
      key_heads >= 1 && value_heads >= 1 && value_heads <= 1 << 10 && value_heads % key_heads == 0,
      "{}: linear_num_value_heads ({}) must be a multiple of linear_num_key_heads ({}), and at "
      "most 1024",
      source, value_heads, key_heads);
  Require(
      std::min(key_size, value_size) >= 1 && std::max(key_size, value_size) <= DeltaHeads::kMaxSize,
      "{}: linear_key_head_dim ({}) and linear_value_head_dim ({}) must be from 1 to {}", source,
      key_size, value_size, DeltaHeads::kMaxSize);
}

}  // namespace

size_t ModelConfig::DonorOf(size_t layer) const {
  if (layer < first_shared_layer()) return layer;
  for (size_t donor = first_shared_layer(); donor-- > 0;) {
    if (layers[donor].window == layers[layer].window) return donor;
  }
  return layer;
}

void ModelConfig::Validate(std::string_view source) const {
  // The limits keep every product of sizes far inside 64 bits.
  const auto size = [&](std::string_view name, int64_t value, int64_t limit) {
    Require(value >= 1 && value <= limit, "{}: {} is {}, but must be from 1 to {}", source, name,
            value, limit);
  };
  const auto positive = [&](std::string_view name, double value) {
    Require(std::isfinite(value) && value > 0, "{}: {} is {}, but must be above 0", source, name,
            value);
  };
  const auto token = [&](std::string_view name, int32_t id) {
    Require(id >= -1 && id < vocab_size, "{}: {} is {}, outside the vocabulary of {}", source, name,
            id, vocab_size);
  };

  size("vocab_size", vocab_size, 1 << 22);
  size("hidden_size", width, 1 << 16);
  size("max_position_embeddings", max_positions, 1 << 24);
  size("num_hidden_layers", std::ssize(layers), kMaxLayers);
  for (const LayerConfig& layer : layers) {
    size("intermediate_size", layer.feed_forward_size, 1 << 18);
    size("num_attention_heads", layer.query_heads, 1 << 10);
    size("num_key_value_heads", layer.kv_heads, layer.query_heads);
    Require(layer.query_heads % layer.kv_heads == 0,
            "{}: num_attention_heads ({}) must be a multiple of num_key_value_heads ({})", source,
            layer.query_heads, layer.kv_heads);
    size("head_dim", layer.head_size, 1 << 10);
    Require(layer.head_size % 2 == 0, "{}: head_dim is {}, but RoPE needs an even number", source,
            layer.head_size);
    if (layer.window != 0) size("sliding_window", layer.window, 1 << 24);
    positive("rope_theta", layer.rope.theta);
    positive("the RoPE scaling factor", layer.rope.scaling);
    Require(layer.rope.turned_share >= 0 && layer.rope.turned_share <= 1,
            "{}: partial_rotary_factor is {}, but must be from 0 to 1", source,
            layer.rope.turned_share);
    const int64_t rotated = layer.rope.rotated_size;
    Require(rotated >= 0 && rotated < layer.head_size && rotated % 2 == 0,
            "{}: partial_rotary_factor must leave an even part of head_dim, but leaves {}", source,
            rotated);
    Require(!layer.values_are_keys || value_norm, "{}: values that are keys need a norm", source);
    if (const std::optional<RopeRamp>& ramp = layer.rope.ramp) {
      size("original_max_position_embeddings", ramp->positions, 1 << 24);
      positive("low_freq_factor", ramp->low_turns);
      positive("high_freq_factor - low_freq_factor", ramp->high_turns - ramp->low_turns);
    }
  }
  ValidateSharing(*this, source);
  ValidateMixers(*this, source);
  if (per_layer_input_size != 0) size("hidden_size_per_layer_input", per_layer_input_size, 1 << 12);
  positive("query_pre_attn_scalar", query_scalar);
  if (attention_softcap != 0) positive("attn_logit_softcapping", attention_softcap);
  if (final_softcap != 0) positive("final_logit_softcapping", final_softcap);
  positive("rms_norm_eps", norm_epsilon);
  Require(attention_dropout >= 0 && attention_dropout < 1,
          "{}: attention_dropout is {}, but must be at least 0 and below 1", source,
          attention_dropout);
  positive("initializer_range", initializer_range);
  token("bos_token_id", bos_id);
  token("pad_token_id", pad_id);
  for (const int32_t id : eos_ids) token("eos_token_id", id);
}

double RopeFrequency(const RopeConfig& rope, int64_t pair, int64_t pairs) {
  if (static_cast<double>(pair + 1) > rope.turned_share * static_cast<double>(pairs)) return 0;
  const double plain =
      std::pow(rope.theta, -static_cast<double>(pair) / static_cast<double>(pairs));
  const double scaled = plain / rope.scaling;
  if (!rope.ramp) return scaled;
  const auto& [positions, low_turns, high_turns] = *rope.ramp;
  const double turns = static_cast<double>(positions) * plain / (2 * std::numbers::pi);
  return std::lerp(scaled, plain,
                   std::clamp((turns - low_turns) / (high_turns - low_turns), 0.0, 1.0));
}

}  // namespace lapidary
