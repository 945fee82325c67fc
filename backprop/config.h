#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/delta_rule.h"
#include "ops/gate.h"
#include "ops/rms_norm.h"

namespace lapidary {

// Decides a config's defaults and how it is saved. The arithmetic never reads it.
enum class Family : uint8_t {
  kGemma1,
  kGemma2,
  kGemma3,
  kLlama,
  kMistral,
  kQwen2,
  kQwen3,
  kGemma4,
  kQwen35,
  kLfm2,
  kSmolLm3
};

// Llama 3 scales only the slow pairs. One that makes fewer than low_turns full turns in `positions`
// is scaled, one that makes more than high_turns is not, and between them the two are blended.
struct RopeRamp {
  int64_t positions = 0;
  double low_turns = 0;
  double high_turns = 0;

  bool operator==(const RopeRamp&) const = default;
};

// Pair i of a head turns by position / scaling * theta^(-2 i / head_size), or not at all if it lies
// past the first `turned_share` of the pairs.
struct RopeConfig {
  double theta = 10000;
  double scaling = 1;
  std::optional<RopeRamp> ramp;
  double turned_share = 1;
  // If not 0, only so many of a head's first elements turn, as if they were the whole head.
  int64_t rotated_size = 0;

  bool operator==(const RopeConfig&) const = default;
};

// What lets a block's tokens read earlier ones.
enum class Mixer : uint8_t { kAttention, kDeltaNet, kConvolution };

// All that can differ from one block to the next. One with another mixer has attention's sizes too.
struct LayerConfig {
  int64_t query_heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t window = 0;  // 0 for a global layer.
  RopeConfig rope;
  int64_t feed_forward_size = 0;
  bool values_are_keys = false;  // The keys' projection serves both.
  Mixer mixer = Mixer::kAttention;

  bool operator==(const LayerConfig&) const = default;
};

enum class ClassifierKind : uint8_t { kOneLabel, kSeveralLabels, kNumber };
constexpr std::string_view Name(ClassifierKind kind) {
  if (kind == ClassifierKind::kOneLabel) return "one";
  return kind == ClassifierKind::kSeveralLabels ? "several" : "number";
}

// A classifier has a logit for each label, in place of one for each token. A number has one label,
// which is its name.
struct ClassifierConfig {
  static constexpr int64_t kMaxLabels = 1 << 14;

  ClassifierKind kind = ClassifierKind::kOneLabel;
  std::vector<std::string> labels;

  bool present() const { return !labels.empty(); }
  bool operator==(const ClassifierConfig&) const = default;
};

struct ModelConfig {
  static constexpr int64_t kMaxLayers = 1 << 10;

  Family family = Family::kGemma3;
  int64_t vocab_size = 0;
  int64_t width = 0;
  int64_t max_positions = 0;
  std::vector<LayerConfig> layers;
  // So many layers at the end have no keys and values of their own, and read those of a donor.
  int64_t kv_shared_layers = 0;
  // If not 0, each block also gets so many numbers from a second embedding of the token.
  int64_t per_layer_input_size = 0;
  // For the blocks with other mixers than attention. Both kinds have a convolution.
  DeltaHeads delta_heads;
  int64_t convolution_taps = 0;

  double query_scalar = 0;       // Scores are scaled by its inverse square root.
  double attention_softcap = 0;  // 0 for none.
  double final_softcap = 0;      // 0 for none.
  double norm_epsilon = 1e-6;
  double norm_gain_offset = 1;
  bool post_norms = true;  // Whether a branch is normalised again before it joins the residual.
  bool qk_norm = true;
  bool value_norm = false;       // Of each head, without a gain.
  bool scales_blocks = false;    // Each block ends by multiplying the stream by a fixed number.
  bool gated_attention = false;  // Each query comes with a gate for its head's output.
  bool qkv_bias = false;
  bool output_bias = false;  // Of attention's last projection.
  bool feed_forward_bias = false;
  bool convolution_bias = false;  // In all three parts of a gated convolution.
  bool scale_embedding = true;    // By sqrt(width).
  bool tied_head = true;
  Activation activation = Activation::kGeluTanh;
  ClassifierConfig classifier;

  double attention_dropout = 0;  // On attention's weights, in training.
  double initializer_range = 0.02;
  int32_t bos_id = 2;  // -1 for none.
  int32_t pad_id = 0;  // -1 for none.
  std::vector<int32_t> eos_ids = {1};

  NormSettings norm() const { return {.epsilon = norm_epsilon, .gain_offset = norm_gain_offset}; }
  int64_t per_layer_width() const { return std::ssize(layers) * per_layer_input_size; }
  // Whether any block keeps a state in place of keys and values.
  bool is_recurrent() const {
    return std::ranges::count(layers, Mixer::kAttention, &LayerConfig::mixer) < std::ssize(layers);
  }
  size_t first_shared_layer() const { return layers.size() - kv_shared_layers; }
  // The layer whose keys and values this one attends to. For a shared layer, that is the last
  // unshared one with its window, if there is any. For others, it is the layer itself.
  size_t DonorOf(size_t layer) const;

  // Throws unless the values make a model, within the limits on its size. `source` names where
  // they came from.
  void Validate(std::string_view source) const;

  bool operator==(const ModelConfig&) const = default;
};

// Low-rank adaptation: each targeted linear layer W acts as W + scale() B A, and only A and B
// learn, with any rows of the tables that are listed here.
struct LoraConfig {
  static constexpr int64_t kMaxRank = 1 << 12;

  int64_t rank = 0;  // 0 for no adapters.
  double alpha = 0;
  double dropout = 0;  // On the adapters' input, in training.
  bool rank_stabilized = false;
  // Each names a linear layer in every block that has it, or by its whole name, in one. Without
  // any, all the linear layers that the blocks declare are adapted.
  std::vector<std::string> targets;
  // The tokens whose rows the adapter replaces. A tied head has the embedding's, and none of its
  // own.
  std::vector<int32_t> embedding_rows;
  std::vector<int32_t> head_rows;

  bool present() const { return rank > 0; }
  double scale() const {
    return alpha / (rank_stabilized ? std::sqrt(rank) : static_cast<double>(rank));
  }
  // `linear` is a name such as layers.0.attention.query.
  bool Adapts(std::string_view linear) const {
    const std::string_view kind = linear.substr(linear.rfind('.') + 1);
    const auto names_it = [&](const std::string& target) {
      return target == kind || target == linear;
    };
    return present() && (targets.empty() || std::ranges::any_of(targets, names_it));
  }

  bool has_rows() const { return !embedding_rows.empty() || !head_rows.empty(); }
  // `table` is a table's name, or that of its rows.
  const std::vector<int32_t>& RowsOf(std::string_view table) const {
    return table.starts_with("head") ? head_rows : embedding_rows;
  }
  // The size that tables of `stored_rows` must grow to, so that every listed token has a row.
  int64_t VocabSize(int64_t stored_rows) const {
    for (const auto* ids : {&embedding_rows, &head_rows}) {
      for (const int32_t id : *ids) stored_rows = std::max(stored_rows, int64_t{id} + 1);
    }
    return stored_rows;
  }

  bool operator==(const LoraConfig&) const = default;
};

// How fast one of a head's pairs turns, in radians per position.
double RopeFrequency(const RopeConfig& rope, int64_t pair, int64_t pairs);

}  // namespace lapidary
