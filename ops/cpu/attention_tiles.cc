#include "ops/cpu/attention_tiles.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "util/error.h"

namespace lapidary::cpu {
namespace {

int64_t Window(const AttentionOp& op) {
  constexpr int64_t kEndless = std::numeric_limits<int32_t>::max();
  return op.settings.window == 0 ? kEndless : std::min(op.settings.window, kEndless);
}

int64_t GroupSize(const AttentionOp& op) { return op.settings.query_heads / op.settings.kv_heads; }

int64_t LargerHeadSize(const AttentionOp& op) { return std::max(op.head_size(), op.value_size()); }

void CheckOffsets(std::string_view name, const Matrix& offsets, int64_t rows) {
  const std::span values(offsets.Row<int32_t>(0), offsets.cols);
  Require(values.front() == 0 && values.back() == rows && std::ranges::is_sorted(values),
          "{}: {} must rise from 0 to {}", AttentionOp::kName, name, rows);
}

}  // namespace

Sequence::Sequence(const AttentionOp& op, int64_t index)
    : first_query(op.query_offsets.Row<int32_t>(0)[index]),
      first_key(op.key_offsets.Row<int32_t>(0)[index]) {
  const int64_t keys = op.key_offsets.Row<int32_t>(0)[index + 1] - first_key;
  query_origin = op.query_offsets.Row<int32_t>(0)[index + 1] - keys;
  queries = {.first = std::max<int64_t>(0, first_query - query_origin), .end = keys};
}

std::span<Cell> AllocateCells(Arena& arena, const AttentionOp& op) {
  // Only a sequence's first and last cells can be partly filled.
  const int64_t count = op.query.rows / BlockPositions(op) + 2 * op.sequences();
  return {AllocateArray<Cell>(arena, count), static_cast<size_t>(count)};
}

std::span<Cell> ListCells(const AttentionOp& op, int64_t cell_size, std::span<Cell> room) {
  CheckOffsets("query_offsets", op.query_offsets, op.query.rows);
  CheckOffsets("key_offsets", op.key_offsets, op.key.rows);
  size_t count = 0;
  for (int32_t sequence = 0; sequence < op.sequences(); ++sequence) {
    const Interval queries = Sequence(op, sequence).queries;
    if (queries.size() == 0) continue;
    for (int64_t index = queries.first / cell_size; index * cell_size < queries.end; ++index) {
      room[count++] = {.sequence = sequence, .index = static_cast<int32_t>(index)};
    }
  }
  return room.first(count);
}

Interval KeysSeen(const AttentionOp& op, Interval positions) {
  return {.first = std::max<int64_t>(0, positions.first - Window(op) + 1), .end = positions.end};
}

int64_t BlockPositions(const AttentionOp& op) {
  constexpr int64_t kLeastColumns = 64;    // The widest register tile in common use.
  constexpr int64_t kLeastPositions = 16;  // Makes whole vectors with any number of heads.
  const auto needed = static_cast<uint64_t>(DivideRoundingUp(kLeastColumns, GroupSize(op)));
  return std::max(kLeastPositions, static_cast<int64_t>(std::bit_ceil(needed)));
}

QueryBlock::QueryBlock(Arena& arena, const Device& device, const AttentionOp& op)
    : kernels_(device.kernels),
      op_(op),
      group_(GroupSize(op)),
      max_columns_(RoundUp(BlockPositions(op) * group_, kernels_.lanes)),
      staging_(arena.Allocate(op.query.dtype, max_columns_, LargerHeadSize(op))),
      scores_(AllocateScores(arena)),
      column_positions_(AllocateArray<int32_t>(arena, max_columns_)),
      left_(arena, kernels_, device.products(op.query.dtype), std::max(kTileKeys, max_columns_),
            std::max({kTileKeys, max_columns_, LargerHeadSize(op)})),
      transposed_queries_(arena, device.products(op.query.dtype), op.head_size(), max_columns_) {}

void QueryBlock::MoveTo(const Sequence& sequence, int64_t kv_head, Interval positions) {
  query_origin_ = sequence.query_origin;
  first_key_ = sequence.first_key;
  kv_head_ = kv_head;
  positions_ = positions;
  std::fill_n(column_positions_, padded_columns(), -1);  // Padding's results are never used.
  ForEachColumn([&](int64_t column, int64_t row, int64_t /*head*/) {
    column_positions_[column] = static_cast<int32_t>(row - query_origin_);
  });
  transposed_queries_.Pack(Collect(op_.query), true);
}

Matrix QueryBlock::KeyRows(const Matrix& matrix, Interval keys) const {
  const int64_t size = matrix.cols / op_.settings.kv_heads;
  return matrix.Rows(first_key_ + keys.first, keys.size()).Cols(kv_head_ * size, size);
}

Matrix QueryBlock::Collect(const Matrix& matrix) const {
  const int64_t size = matrix.cols / op_.settings.query_heads;
  ForEachColumn([&](int64_t column, int64_t row, int64_t head) {
    std::memcpy(staging_.Address(column, 0), matrix.Address(row, head * size),
                size * SizeOf(matrix.dtype));
  });
  return staging_.Rows(0, columns()).Cols(0, size);
}

ScoreTile QueryBlock::Score(Interval keys) const {
  const Matrix scores = scores_.Rows(0, keys.size()).Cols(0, padded_columns());
  left_.Multiply(KeyRows(op_.key, keys), false, transposed_queries_, scores, false,
                 {KeyRows(op_.value, keys)});
  const bool hides_none =
      keys.end <= positions_.first + 1 && positions_.end - keys.first <= Window(op_);
  return {.scores = scores,
          .positions = column_positions_,
          .first_key = static_cast<int32_t>(keys.first),
          .window = static_cast<int32_t>(Window(op_)),
          .scale = static_cast<float>(op_.settings.scale),
          .softcap = static_cast<float>(op_.settings.softcap),
          .is_plain = hides_none && op_.settings.softcap == 0 && op_.settings.scale > 0};
}

Matrix QueryBlock::AllocateScores(Arena& arena) const {
  // The extra line spreads a column over all the cache's sets.
  return arena.Allocate(DType::kF32, kTileKeys, max_columns_ + kWordsPerLine);
}

}  // namespace lapidary::cpu
