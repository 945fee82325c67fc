#pragma once

#include <cstdint>
#include <string>

#include "backprop/config.h"
#include "backprop/weights/parameter_store.h"
#include "ops/context.h"

namespace lapidary {

// RopeOp's table for positions 0 to positions - 1. The angles are computed in fp64: in fp32 they
// are off by 0.002 at position 32,767.
// If only a part of each head turns, a table that turns nothing comes first, and the part's beside
// it.
Matrix MakeRopeTable(Context& context, const LayerConfig& layer, int64_t positions);

struct RotaryActivations {
  Matrix input;      // [tokens, heads * head_size]: the queries' columns, then the keys'
  Matrix positions;  // [1, tokens]; int32
  Matrix output;     // The shape of input
};

// Prepares queries and keys: the QK-norm of each head, if the model has one, then RoPE.
struct Rotary {
  Weight head_norms;  // Optional: a row of head_size for the queries, and one for any keys; wide
  Matrix table;
  Matrix part_table;  // Optional. It turns the start of each head, once `table` has turned nothing.
  NormSettings norm;
  int64_t key_heads = 0;

  static Rotary Declare(ParameterStore& store, const ModelConfig& config, const LayerConfig& layer,
                        bool has_keys, const Matrix& table, const std::string& prefix);

  RotaryActivations Forward(Context& context, const Matrix& input, const Matrix& positions) const;
  // `gradient` enters as the output's and leaves as the input's.
  void Backward(Context& context, const RotaryActivations& saved, const Matrix& gradient) const;
};

}  // namespace lapidary
