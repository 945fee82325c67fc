#pragma once

#include <array>
#include <optional>

#include "ops/operand.h"

namespace lapidary {

// c = scale op(a) op(b) + bias, or with `accumulate`, c += the same, where op transposes if asked.
// For a linear layer with weight W[out, in]:
//   y = x W^T      transpose_b
//   dx = dy W
//   dW += dy^T x   transpose_a, accumulate
// Blocks are decoded to the type of a, a panel at a time.
// With a `batch`, each of a, b and c is that many matrices of one shape, one below the other or,
// where `abreast` says so, side by side. They share the bias.
//
// Two settings allow a cheaper and less exact result. A back end uses them where it gains by them.
//
// With `integers`, both factors may be rounded to multiples of a scale, which each run of 128 along
// the depth shares: up to 4,095 times the scale for int16, and 127 for int8. Before that, a's
// column k is multiplied by the size of b's row k, and that row divided by it. So a run's scale
// follows its largest term, and a channel that is large but counts for little costs no accuracy.
//
// With `sparse_error`, small elements of a may meet a mean of b's rows in place of their own. That
// changes a row of c by no more than sparse_error times the L2 norm of what it has held.
struct MatmulOp {
  static constexpr std::string_view kName = "Matmul";

  struct Abreast {
    bool a = false;
    bool b = false;  // Not of a block type.
    bool c = false;
  };

  Matrix a;     // [m, k], or [k, m] if transposed; float
  Matrix b;     // [k, n], or [n, k] if transposed; the type of a, or a block type
  Matrix bias;  // Optional: [1, n], or [1, 1] for every column; the type of c
  Matrix c;     // [m, n]; the type of a, or wide
  bool transpose_a = false;
  bool transpose_b = false;
  bool accumulate = false;
  double scale = 1;
  int64_t batch = 1;
  Abreast abreast;
  std::optional<DType> integers;  // int16 or int8
  double sparse_error = 0;

  int64_t depth() const {  // k
    return (transpose_a ? a.rows : a.cols) / (transpose_a == abreast.a ? 1 : batch);
  }
  // One product of the batch.
  MatmulOp Item(int64_t index) const {
    const auto part = [&](const Matrix& whole, bool is_abreast) {
      const int64_t size = (is_abreast ? whole.cols : whole.rows) / batch;
      return is_abreast ? whole.Cols(size * index, size) : whole.Rows(size * index, size);
    };
    MatmulOp item = *this;
    item.a = part(a, abreast.a);
    item.b = part(b, abreast.b);
    item.c = part(c, abreast.c);
    item.batch = 1;
    item.abreast = {};
    return item;
  }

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
