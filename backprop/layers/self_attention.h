#pragma once

#include <string>

#include "backprop/batch/batch.h"
#include "backprop/cache/kv_cache.h"
#include "backprop/layers/dropout.h"
#include "backprop/layers/linear.h"
#include "backprop/layers/rotary.h"

namespace lapidary {

// Without the rotated queries and keys, which one cheap pass makes again.
struct SelfAttentionActivations {
  TokenLayout layout;
  LinearActivations qkv;         // The output's columns are the queries, the keys, then the values.
  Matrix log_sum_exp;            // [query_heads, tokens]; wide
  LinearActivations projection;  // The input is the heads' output.

  const Matrix& output() const { return projection.output; }  // [tokens, width]
};

// Grouped-query causal attention with its projections.
struct SelfAttention {
  Linear qkv;
  Rotary rotary;
  Linear projection;
  AttentionSettings settings;
  Dropout dropout;  // On the weights.

  static SelfAttention Declare(ParameterStore& store, const ModelConfig& config,
                               const LayerConfig& layer, const Matrix& rope_table,
                               const std::string& prefix);

  // With a cache, the tokens' keys and values join it, and they attend to what it has.
  SelfAttentionActivations Forward(Context& context, const Matrix& input, const TokenLayout& layout,
                                   const LayerCache& cache = {}) const;
  // For a forward pass without a cache.
  Matrix Backward(Context& context, const SelfAttentionActivations& saved, const Matrix& d_output,
                  const Matrix& d_input = {}) const;
};

}  // namespace lapidary
