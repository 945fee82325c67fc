#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backprop/batch/prefix_kv.h"
#include "backprop/layers/linear.h"

// What torch.nn.MultiheadAttention computes, over packed sequences. The language models do not use
// it: it is for other models that are built from this library. examples/attention shows how.
namespace lapidary {

struct MultiHeadConfig {
  int64_t width = 0;  // Of the queries and the output; a multiple of heads.
  int64_t heads = 1;
  int64_t key_width = width;  // Of the inputs.
  int64_t value_width = width;
  bool bias = true;  // On all four projections.
  // Learned rows that stand before each sequence's projected keys and values, and that no mask
  // hides. PyTorch's add_bias_kv has one.
  int64_t extra_rows = 0;
  double dropout = 0;  // On the weights.
};

struct MultiHeadInputs {
  Matrix query;                        // [queries, width]
  Matrix key;                          // [keys, key_width]
  Matrix value;                        // [keys, value_width]
  std::vector<int32_t> query_lengths;  // Of each sequence.
  std::vector<int32_t> key_lengths;

  // As in AttentionOp, whose true means seen, where PyTorch's means hidden.
  std::vector<bool> key_mask;  // Empty, or one for each key.
  Matrix mask;                 // Optional
  MaskLayout mask_layout;
  bool causal = false;  // With extra rows, a sequence then needs as many keys as queries, or more.

  std::optional<uint64_t> dropout_key;  // Dropout acts only with one. Give each step its own.
  bool wants_weights = false;
};

struct MultiHeadActivations {
  LinearActivations query;
  LinearActivations key;
  LinearActivations value;
  PrefixKv extra;         // Lends the extra rows to each sequence.
  AttentionOp attention;  // As it was run.
  LinearActivations projection;

  const Matrix& output() const { return projection.output; }  // [queries, width]
  // If wanted: [queries, heads * (extra_rows + the longest key length)], wide; after dropout.
  const Matrix& weights() const { return attention.weights; }
};

struct MultiHeadGradients {
  Matrix query;
  Matrix key;
  Matrix value;
};

struct MultiHeadAttention {
  MultiHeadConfig config;
  Linear query;
  Linear key;
  Linear value;
  Linear projection;
  Weight extra_keys;  // Optional: [extra_rows, width]
  Weight extra_values;

  // The parameters are PREFIX + query, key, value, output, each with .bias, extra_keys and
  // extra_values.
  static MultiHeadAttention Declare(ParameterStore& store, const MultiHeadConfig& config,
                                    const std::string& prefix = "");

  // The arena that Forward, and then Backward if asked, take for inputs of these shapes. It reads
  // no values and runs nothing.
  int64_t WorkspaceBytes(Backend& backend, const MultiHeadInputs& inputs, bool with_backward) const;

  MultiHeadActivations Forward(Context& context, const MultiHeadInputs& inputs) const;
  MultiHeadGradients Backward(Context& context, const MultiHeadActivations& saved,
                              const Matrix& d_output) const;
};

}  // namespace lapidary
