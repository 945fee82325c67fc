#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "ops/gate.h"
#include "ops/rms_norm.h"

namespace lapidary {

// Decides a config's defaults and how it is saved. The arithmetic never reads it.
enum class Family : uint8_t { kGemma1, kGemma2, kGemma3, kLlama, kMistral, kQwen2, kQwen3 };

// Llama 3 scales only the slow pairs. One that makes fewer than low_turns full turns in `positions`
// is scaled, one that makes more than high_turns is not, and between them the two are blended.
struct RopeRamp {
  int64_t positions = 0;
  double low_turns = 0;
  double high_turns = 0;

  bool operator==(const RopeRamp&) const = default;
};

// Pair i of a head turns by position / scaling * theta^(-2 i / head_size).
struct RopeConfig {
  double theta = 10000;
  double scaling = 1;
  std::optional<RopeRamp> ramp;

  bool operator==(const RopeConfig&) const = default;
};

struct LayerConfig {
  int64_t head_size = 0;
  int64_t window = 0;  // 0 for a global layer.
  RopeConfig rope;

  bool operator==(const LayerConfig&) const = default;
};

struct ModelConfig {
  static constexpr int64_t kMaxLayers = 1 << 10;

  Family family = Family::kGemma3;
  int64_t vocab_size = 0;
  int64_t width = 0;
  int64_t feed_forward_size = 0;
  int64_t query_heads = 0;
  int64_t kv_heads = 0;
  int64_t max_positions = 0;
  std::vector<LayerConfig> layers;

  double query_scalar = 0;       // Scores are scaled by its inverse square root.
  double attention_softcap = 0;  // 0 for none.
  double final_softcap = 0;      // 0 for none.
  double norm_epsilon = 1e-6;
  double norm_gain_offset = 1;
  bool post_norms = true;  // Whether a branch is normalised again before it joins the residual.
  bool qk_norm = true;
  bool qkv_bias = false;
  bool output_bias = false;  // Of attention's last projection.
  bool feed_forward_bias = false;
  bool scale_embedding = true;  // By sqrt(width).
  bool tied_head = true;
  Activation activation = Activation::kGeluTanh;

  double attention_dropout = 0;  // On attention's weights, in training.
  double initializer_range = 0.02;
  int32_t bos_id = 2;  // -1 for none.
  int32_t pad_id = 0;  // -1 for none.
  std::vector<int32_t> eos_ids = {1};

  NormSettings norm() const { return {.epsilon = norm_epsilon, .gain_offset = norm_gain_offset}; }

  // Throws unless the values make a model, within the limits on its size. `source` names where
  // they came from.
  void Validate(std::string_view source) const;

  bool operator==(const ModelConfig&) const = default;
};

}  // namespace lapidary
