#pragma once

#include <array>

#include "ops/operand.h"

namespace lapidary {

// c = op(a) op(b) + bias, or with `accumulate`, c += op(a) op(b) + bias, where op transposes if
// asked. For a linear layer with weight W[out, in]:
//   y = x W^T      transpose_b
//   dx = dy W
//   dW += dy^T x   transpose_a, accumulate
// Blocks are decoded to the type of a, a panel at a time.
struct MatmulOp {
  static constexpr std::string_view kName = "Matmul";

  Matrix a;     // [m, k], or [k, m] if transposed; float
  Matrix b;     // [k, n], or [n, k] if transposed; the type of a, or a block type
  Matrix bias;  // Optional: [1, n], or [1, 1] for every column; the type of c
  Matrix c;     // [m, n]; the type of a, or wide
  bool transpose_a = false;
  bool transpose_b = false;
  bool accumulate = false;

  int64_t depth() const { return transpose_a ? a.rows : a.cols; }  // k

  auto Operands() const {
    return std::to_array<Operand<MatmulOp>>({
        {"a", &MatmulOp::a, Access::kRead},
        {"b", &MatmulOp::b, Access::kRead},
        {"bias", &MatmulOp::bias, Access::kRead},
        {"c", &MatmulOp::c, accumulate ? Access::kUpdate : Access::kWrite},
    });
  }
  void Check() const;
};

}  // namespace lapidary
