#include "ops/cpu/balancing.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/cpu/product.h"

namespace lapidary::cpu {
namespace {

constexpr int64_t kPieceCols = 1024;

// Adds the sums of squares of `part`'s rows to `squares`, or of its columns, which then number at
// most kPieceCols.
void AddSquaresOf(const Kernels& kernels, const Matrix& part, DType decoded_type, bool of_columns,
                  float* squares) {
  std::array<float, kPieceCols> memory;
  const Matrix room = Matrix::Dense(memory.data(), decoded_type, 1, kPieceCols);
  for (int64_t row = 0; row < part.rows; ++row) {
    for (int64_t col = 0; col < part.cols; col += kPieceCols) {
      const int64_t count = std::min(kPieceCols, part.cols - col);
      Floats values(part, row, col);
      if (IsBlock(part.dtype))
        values = {DecodeInto(room, kernels.codec(part.dtype), part.Rows(row, 1).Cols(col, count)),
                  0};
      if (of_columns) {
        kernels.add_squares(count, values, squares);
      } else {
        squares[row] += kernels.dot(count, values, values);
      }
    }
  }
}

// A transposed b may be a whole vocabulary, so some evenly spaced rows stand for it.
Matrix EvenSample(Matrix matrix) {
  constexpr int64_t kLeastRows = 128;
  const int64_t step = std::max<int64_t>(1, matrix.rows / kLeastRows);
  matrix.rows /= step;
  matrix.stride *= step;
  return matrix;
}

}  // namespace

void Balancing::Find(const Device& device, const MatmulOp& op) const {
  // Any factors give the right product. A limit on their spread within a block also limits the harm
  // of a row that is zero, or that only seems small in the sample.
  constexpr float kLeastShare = 1.0F / 64;
  device.ForEachTask(
      DivideRoundingUp(op.depth(), kScaledDepth), [&](int64_t block, int /*worker*/) {
        const int64_t first = block * kScaledDepth;
        const int64_t count = std::min(kScaledDepth, op.depth() - first);
        std::array<float, kScaledDepth> squares{};
        AddSquaresOf(device.kernels,
                     op.transpose_b ? EvenSample(op.b).Cols(first, count) : op.b.Rows(first, count),
                     op.a.dtype, op.transpose_b, squares.data());
        const float least = *std::ranges::max_element(squares) * kLeastShare * kLeastShare;
        for (int64_t index = 0; index < count; ++index) {
          const float size = std::isnormal(least) ? std::sqrt(std::max(least, squares[index])) : 1;
          left[first + index] = size;
          right[first + index] = 1 / size;
        }
      });
}

}  // namespace lapidary::cpu
