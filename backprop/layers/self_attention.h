#pragma once

#include <string>

#include "backprop/batch/batch.h"
#include "backprop/cache/kv_cache.h"
#include "backprop/layers/dropout.h"
#include "backprop/layers/linear.h"
#include "backprop/layers/rotary.h"

namespace lapidary {

// Each [tokens, kv_heads * head_size], as attention reads them. Their gradients' sums are wide.
struct KeysAndValues {
  Matrix key;
  Matrix value;

  static KeysAndValues Allocate(Context& context, DType dtype, int64_t tokens,
                                const LayerConfig& layer) {
    return {.key = context.Allocate(dtype, tokens, layer.kv_heads * layer.head_size),
            .value = context.Allocate(dtype, tokens, layer.kv_heads * layer.head_size)};
  }
  bool present() const { return key.present(); }
};

// Without the rotated queries and keys, which one cheap pass makes again.
struct SelfAttentionActivations {
  TokenLayout layout;
  KeysAndValues donated;
  // The output's columns are the queries, each with any gate, then any keys, then any values.
  LinearActivations qkv;
  Matrix attended;     // The heads' output, before any gate.
  Matrix log_sum_exp;  // [query_heads, tokens]; wide
  LinearActivations projection;

  const Matrix& output() const { return projection.output; }  // [tokens, width]
};

// Grouped-query causal attention with its projections.
struct SelfAttention {
  Linear qkv;
  Rotary rotary;
  Linear projection;
  AttentionSettings settings;
  Dropout dropout;       // On the weights.
  bool has_keys = true;  // Otherwise it borrows a donor's keys and values.
  bool values_are_keys = false;
  bool value_norm = false;
  bool is_gated = false;  // Each head's output is multiplied by the sigmoid of its gate.

  static SelfAttention Declare(ParameterStore& store, const ModelConfig& config, size_t index,
                               const Matrix& rope_table, const std::string& prefix);

  // With a cache, the tokens' keys and values join it, and they attend to what it has. Without one,
  // a donor writes them to `donated`, and a borrower reads them there.
  SelfAttentionActivations Forward(Context& context, const Matrix& input, const TokenLayout& layout,
                                   const LayerCache& cache = {},
                                   const KeysAndValues& donated = {}) const;
  // For a forward pass without a cache. A borrower adds to `d_donated`, and a donor uses it up.
  Matrix Backward(Context& context, const SelfAttentionActivations& saved, const Matrix& d_output,
                  const Matrix& d_input = {}, const KeysAndValues& d_donated = {}) const;
};

}  // namespace lapidary
