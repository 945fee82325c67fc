#pragma once

#include <cstdint>

#include "backprop/config.h"
#include "backprop/weights/parameter_store.h"
#include "ops/context.h"

namespace lapidary {

// RopeOp's table for positions 0 to positions - 1. The angles are computed in fp64: in fp32 they
// are off by 0.002 at position 32,767.
Matrix MakeRopeTable(Context& context, const LayerConfig& layer, int64_t positions);

struct RotaryActivations {
  Matrix input;      // [tokens, heads * head_size]
  Matrix positions;  // [1, tokens]; int32
  Matrix output;     // [tokens, heads * head_size]
};

// Prepares queries or keys: the QK-norm of each head, if the model has one, then RoPE. The caller
// provides the results' memory, as they go into a KV cache or beside other columns.
struct Rotary {
  Weight head_norm;  // Optional: [1, head_size]; wide
  Matrix table;
  NormSettings norm;

  RotaryActivations Forward(Context& context, const Matrix& input, const Matrix& positions,
                            const Matrix& output) const;
  // `gradient` enters as the output's and leaves as the input's.
  void Backward(Context& context, const RotaryActivations& saved, const Matrix& gradient) const;
};

}  // namespace lapidary
