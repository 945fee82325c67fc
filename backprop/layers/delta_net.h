#pragma once

#include "backprop/layers/filter.h"
#include "backprop/layers/linear.h"

namespace lapidary {

// Without the filter's output and the states, which Backward makes again.
struct DeltaNetActivations {
  Histories histories;
  // The output's columns are the filter's input, then DeltaRuleOp's gates, then z.
  LinearActivations input;
  Matrix read;  // [tokens, heads.output_cols()]: the delta rule's output; dense
  LinearActivations projection;

  const Matrix& output() const { return projection.output; }  // [tokens, width]
};

// Qwen3.5's linear attention: output = projection(silu(z) norm(delta rule(filter(qkv), gates))),
// with the norm over each head.
struct DeltaNet {
  Linear input;
  Filter filter;
  Weight log_rate;   // [1, value_heads]; wide
  Weight step_bias;  // [1, value_heads]; wide
  Weight head_norm;  // [1, value_size]; wide
  Linear projection;
  DeltaHeads heads;
  NormSettings norm;

  static DeltaNet Declare(ParameterStore& store, const ModelConfig& config,
                          const std::string& prefix);

  // With a cache, the tokens continue its sequences, and `histories` is not read.
  DeltaNetActivations Forward(Context& context, const Matrix& normed, const TokenLayout& layout,
                              const Histories& histories, const LayerState& cache = {}) const;
  // For a forward pass without a cache.
  Matrix Backward(Context& context, const DeltaNetActivations& saved, const Matrix& d_output,
                  const Matrix& d_input = {}) const;
};

}  // namespace lapidary
