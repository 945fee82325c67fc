#include "ops/cpu/delta_chunk.h"

#include <cmath>

namespace lapidary::cpu {
namespace {

// Of any side of any product.
int64_t LongestSide(const DeltaHeads& heads) {
  return std::max({2 * kChunkRows, heads.key_size, heads.value_size});
}

DeltaGates ReadGates(const DeltaRuleOp& op, int64_t row, int64_t head, float rate) {
  const Floats gates(op.gates, row);
  const float a = gates.Get(op.heads.value_heads + head) + op.step_bias.Row<float>(0)[head];
  const float small = std::exp(-std::abs(a));
  const float g = -rate * (std::max(a, 0.0F) + std::log1p(small));
  return {.beta = 1 / (1 + std::exp(-gates.Get(head))),
          .g = g,
          .g_slope = -rate * (a < 0 ? small : 1) / (1 + small),
          .decay = std::exp(g)};
}

}  // namespace

DeltaChunk::DeltaChunk(Arena& arena, const Kernels& kernels, const DeltaRuleOp& op)
    : kernels_(kernels),
      op_(op),
      units_(arena.Allocate(DType::kF32, 2 * kChunkRows, op.heads.key_size)),
      dots_(arena.Allocate(DType::kF32, 2 * kChunkRows, kChunkRows)),
      decays_(arena.Allocate(DType::kF32, kChunkRows, kChunkRows)),
      changes_(arena.Allocate(DType::kF32, kChunkRows, op.heads.value_size)),
      left_(arena, kernels, kernels.fp32_products, LongestSide(op.heads), LongestSide(op.heads)),
      right_(arena, kernels.fp32_products, LongestSide(op.heads), LongestSide(op.heads)) {}

void DeltaChunk::MoveTo(int64_t first_row, int64_t rows, int64_t key_head, bool multiplies) {
  first_row_ = first_row;
  rows_ = rows;
  const int64_t size = op_.heads.key_size;
  for (int64_t row = 0; row < 2 * rows; ++row) {
    const bool is_query = row < rows;
    const Floats raw(op_.input, first_row + row % rows,
                     is_query ? op_.heads.QueryCol(key_head) : op_.heads.KeyCol(key_head));
    const float squares = kernels_.dot(size, raw, raw) + static_cast<float>(DeltaHeads::kEpsilon);
    lengths_[row] = std::sqrt(squares * static_cast<float>(is_query ? size : 1));
    kernels_.scale_add(size, 1 / lengths_[row], raw, {}, {units_, row});
  }
  if (multiplies) Multiply(both(), keys(), dots(), {.transpose_right = true});
}

// Products of decays neither overflow nor cancel, as exp(sum[i]) exp(-sum[j]) would.
void DeltaChunk::TurnTo(int64_t head) {
  head_ = head;
  const float rate = std::exp(op_.log_rate.Row<float>(0)[head]);
  for (int64_t row = 0; row < rows_; ++row) {
    gates_[row] = ReadGates(op_, first_row_ + row, head, rate);
    const float decay = gates_[row].decay;
    from_start_[row] = row == 0 ? decay : decay * from_start_[row - 1];
    auto* const own = decays_.Row<float>(row);
    if (row > 0) kernels_.scale_add(row, decay, {decays_, row - 1}, {}, own);
    own[row] = 1;
    std::fill(own + row + 1, own + rows_, 0);
  }
}

DeltaRow DeltaChunk::Row(int64_t row) const {
  return {.q = units_.Row<float>(row),
          .k = units_.Row<float>(rows_ + row),
          .value = {op_.input, first_row_ + row, op_.heads.ValueCol(head_)},
          .decay = gates_[row].decay,
          .beta = gates_[row].beta};
}

void DeltaChunk::Solve(const Matrix& surprises) const {
  std::array<float, kChunkRows> weights{};
  for (int64_t row = 0; row < rows_; ++row) {
    auto* const surprise = surprises.Row<float>(row);
    kernels_.scale_add(surprises.cols, -a(row), surprise, Row(row).value, surprise);
    for (int64_t earlier = 0; earlier < row; ++earlier)
      weights[earlier] = -dots_.Row<float>(rows_ + row)[earlier] * m(row, earlier);
    kernels_.add_rows({.matrix = changes_, .count = row}, weights.data(), surprise);
    kernels_.scale_add(surprises.cols, gates_[row].beta, surprise, {}, {changes_, row});
  }
}

void DeltaChunk::Recall(const Matrix& surprises) const {
  ScaleRows(surprises, changes(), [&](int64_t row) { return gates_[row].beta; });
}

void DeltaChunk::Advance(const Matrix& state, const Matrix& next) {
  ScaleRows(changes(), changes(), [&](int64_t row) { return b(row); });
  kernels_.scale_add(state.size(), a(rows_ - 1), {state, 0}, {}, {next, 0});
  Multiply(keys(), changes(), next, {.transpose_left = true, .accumulate = true});
}

void DeltaChunk::Multiply(const Matrix& left, const Matrix& right, const Matrix& c, Form form) {
  right_.Pack(right, form.transpose_right);
  left_.Multiply(left, form.transpose_left, right_, c, form.accumulate);
}

void DeltaChunk::Mask(const Matrix& square, const Matrix& output) const {
  for (int64_t row = 0; row < rows_; ++row) {
    kernels_.gate(rows_, Activation::kIdentity, {square, row}, {decays_, row}, {output, row});
  }
}

}  // namespace lapidary::cpu
