#pragma once

#include <array>

#include "ops/cpu/product.h"
#include "ops/delta_rule.h"

// The delta rule over a chunk of n rows at once, which turns its steps into matrix products. They
// are all in fp32, since the state lives for thousands of rows. With a vector scaling the rows of a
// matrix, `*` elementwise, S the state before the chunk and S' the one after it:
//   M[i][j] = exp(g[j + 1] + ... + g[i]) for j <= i, and otherwise 0
//   a[i] = exp(g[0] + ... + g[i]),  b[j] = M[n - 1][j]
//   G = K K^T * M, below its diagonal
//   W = V - a K S - G U,  U = beta W      solved from the first row down
//   output = a Q S + (Q K^T * M) U
//   S' = a[n - 1] S + K^T (b U)
namespace lapidary::cpu {

// Longer chunks spend more on their squares, and shorter ones on packing the state.
inline constexpr int64_t kChunkRows = 32;

// What a value head's two gates make of one row.
struct DeltaGates {
  float beta;
  float g;
  float g_slope;  // With respect to a.
  float decay;    // exp(g)
};

// One worker's chunk, and the steps that both directions share.
class DeltaChunk {
 public:
  DeltaChunk(Arena& arena, const Kernels& kernels, const DeltaRuleOp& op);

  // Reads a key head's queries and keys. Without `multiplies`, only Row() may follow.
  void MoveTo(int64_t first_row, int64_t rows, int64_t key_head, bool multiplies = true);
  // Reads the gates of one of that key head's value heads.
  void TurnTo(int64_t head);

  DeltaRow Row(int64_t row) const;
  // `surprises` enters as K S, and leaves as W. Also makes changes().
  void Solve(const Matrix& surprises) const;
  // Makes changes() from the W that Solve left earlier.
  void Recall(const Matrix& surprises) const;
  // Makes S', which may be in the place of S. Scales changes() by b on the way.
  void Advance(const Matrix& state, const Matrix& next);
  // c = left right, or +=, with either transposed first.
  struct Form {
    bool transpose_left = false;
    bool transpose_right = false;
    bool accumulate = false;
  };
  void Multiply(const Matrix& left, const Matrix& right, const Matrix& c, Form form);
  // Row i of `output` = factor(i) times that of `input`.
  template <typename Factor>
  void ScaleRows(const Matrix& input, const Matrix& output, const Factor& factor) const {
    for (int64_t row = 0; row < input.rows; ++row)
      kernels_.scale_add(input.cols, factor(row), {input, row}, {}, {output, row});
  }
  // output = square * M, which may be in its place.
  void Mask(const Matrix& square, const Matrix& output) const;

  int64_t rows() const { return rows_; }
  Matrix both() const { return units_.Rows(0, 2 * rows_); }  // Q, then K: [2 n, key_size]
  Matrix keys() const { return units_.Rows(rows_, rows_); }
  float length(int64_t row) const { return lengths_[row]; }  // What divided that row of both().
  Matrix dots() const { return dots_.Rows(0, 2 * rows_).Cols(0, rows_); }  // both() K^T
  Matrix changes() const { return changes_.Rows(0, rows_); }               // U
  const DeltaGates& gates(int64_t row) const { return gates_[row]; }
  float m(int64_t later, int64_t earlier) const { return decays_.Row<float>(later)[earlier]; }
  float a(int64_t row) const { return from_start_[row]; }
  float b(int64_t row) const { return m(rows_ - 1, row); }

 private:
  const Kernels& kernels_;
  DeltaRuleOp op_;
  int64_t first_row_ = 0;
  int64_t rows_ = 0;
  int64_t head_ = 0;
  Matrix units_;
  Matrix dots_;
  Matrix decays_;
  Matrix changes_;
  LeftOperand left_;
  RightOperand right_;
  std::array<float, 2 * kChunkRows> lengths_{};
  std::array<float, kChunkRows> from_start_{};
  std::array<DeltaGates, kChunkRows> gates_{};
};

}  // namespace lapidary::cpu
