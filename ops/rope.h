#pragma once

#include <array>

#include "ops/operand.h"
#include "ops/rms_norm.h"

namespace lapidary {

// Normalises each head of each token if there is a norm weight, then rotates it by its position.
// With y the normalised head, h = head_size / 2, and c and s from the position's row of the table:
//   output[i]     = y[i] c[i] - y[i + h] s[i]
//   output[i + h] = y[i + h] c[i] + y[i] s[i]
// Queries and keys can share the op: the last `key_heads` heads have a norm weight of their own.
struct RopeOp {
  static constexpr std::string_view kName = "Rope";

  Matrix input;        // [tokens, heads * head_size]; float
  Matrix norm_weight;  // Optional: [1, head_size], with a second row if there are key heads; wide
  Matrix positions;    // [1, tokens]; int32, each a row of table
  Matrix table;        // [max positions, head_size]: h cosines, then h sines; wide
  Matrix output;       // The shape and type of input; may be input
  NormSettings norm;
  int64_t key_heads = 0;

  int64_t head_size() const { return table.cols; }
  int64_t first_key_col() const { return input.cols - key_heads * head_size(); }

  auto Operands() const {
    return std::to_array<Operand<RopeOp>>({
        {"input", &RopeOp::input, Access::kRead},
        {"norm_weight", &RopeOp::norm_weight, Access::kRead},
        {"positions", &RopeOp::positions, Access::kRead},
        {"table", &RopeOp::table, Access::kRead},
        {"output", &RopeOp::output, Access::kWrite, &RopeOp::input},
    });
  }
  void Check() const;
};

// Rotates d_output back, then passes it through the norm as RmsNormBackwardOp does, with each head
// of each token as a row: d_input is overwritten and d_norm_weight accumulates.
struct RopeBackwardOp {
  static constexpr std::string_view kName = "RopeBackward";

  Matrix input;          // As in RopeOp
  Matrix norm_weight;    // As in RopeOp
  Matrix positions;      // As in RopeOp
  Matrix table;          // As in RopeOp
  Matrix d_output;       // The shape and type of input
  Matrix d_input;        // The shape and type of input; may be d_output
  Matrix d_norm_weight;  // Optional, and only with norm_weight: its shape and type
  NormSettings norm;
  int64_t key_heads = 0;

  int64_t head_size() const { return table.cols; }
  int64_t first_key_col() const { return input.cols - key_heads * head_size(); }

  auto Operands() const {
    return std::to_array<Operand<RopeBackwardOp>>({
        {"input", &RopeBackwardOp::input, Access::kRead},
        {"norm_weight", &RopeBackwardOp::norm_weight, Access::kRead},
        {"positions", &RopeBackwardOp::positions, Access::kRead},
        {"table", &RopeBackwardOp::table, Access::kRead},
        {"d_output", &RopeBackwardOp::d_output, Access::kRead},
        {"d_input", &RopeBackwardOp::d_input, Access::kWrite, &RopeBackwardOp::d_output},
        {"d_norm_weight", &RopeBackwardOp::d_norm_weight, Access::kUpdate},
    });
  }
  void Check() const;
};

}  // namespace lapidary
