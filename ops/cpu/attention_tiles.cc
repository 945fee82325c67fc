#include "ops/cpu/attention_tiles.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>

#include "ops/attention_mask.h"

#include "util/error.h"

namespace lapidary::cpu {
namespace {

int64_t Window(const AttentionOp& op) {
  constexpr int64_t kEndless = std::numeric_limits<int32_t>::max();
  return op.settings.window == 0 ? kEndless : std::min(op.settings.window, kEndless);
}

int64_t GroupSize(const AttentionOp& op) { return op.settings.query_heads / op.settings.kv_heads; }

int64_t LargerHeadSize(const AttentionOp& op) { return std::max(op.head_size(), op.value_size()); }

constexpr float kHidden = -std::numeric_limits<float>::infinity();

float MaskElement(const Matrix& mask, int64_t row, int64_t col) {
  if (!mask.present() || col < 0) return 0;
  if (row >= mask.rows || col >= mask.cols) return kHidden;
  if (mask.dtype == DType::kI32) return mask.Row<int32_t>(row)[col] == 0 ? kHidden : 0;
  const float bias = mask.Row<float>(row)[col];
  return bias <= kHidingBias ? kHidden : bias;
}

}  // namespace

Sequence::Sequence(const AttentionOp& op, int64_t index)
    : number(index),
      first_query(op.query_offsets.Row<int32_t>(0)[index]),
      first_key(op.key_offsets.Row<int32_t>(0)[index]),
      keys(op.key_offsets.Row<int32_t>(0)[index + 1] - first_key) {
  const int64_t end_query = op.query_offsets.Row<int32_t>(0)[index + 1];
  query_origin = op.settings.causal || keys == 0 ? end_query - keys : first_query;
  queries = {.first = std::max<int64_t>(0, first_query - query_origin),
             .end = end_query - query_origin};
}

std::span<Cell> AllocateCells(Arena& arena, const AttentionOp& op) {
  // Only a sequence's first and last cells can be partly filled.
  const int64_t count = op.query.rows / BlockPositions(op) + 2 * op.sequences();
  return {AllocateArray<Cell>(arena, count), static_cast<size_t>(count)};
}

std::span<Cell> ListCells(const AttentionOp& op, int64_t cell_size, std::span<Cell> room) {
  CheckOffsets(AttentionOp::kName, "query_offsets", op.query_offsets, op.query.rows);
  CheckOffsets(AttentionOp::kName, "key_offsets", op.key_offsets, op.key.rows);
  size_t count = 0;
  for (int32_t sequence = 0; sequence < op.sequences(); ++sequence) {
    const Interval queries = Sequence(op, sequence).queries;
    const int64_t keys = Sequence(op, sequence).keys;
    Require(op.settings.longest == 0 || keys <= op.settings.longest,
            "{}: a sequence has {} keys, but longest is {}", AttentionOp::kName, keys,
            op.settings.longest);
    if (queries.size() == 0) continue;
    for (int64_t index = queries.first / cell_size; index * cell_size < queries.end; ++index) {
      room[count++] = {.sequence = sequence, .index = static_cast<int32_t>(index)};
    }
  }
  return room.first(count);
}

Interval KeysSeen(const AttentionOp& op, const Sequence& sequence, Interval positions) {
  if (!op.settings.causal) return {.first = 0, .end = sequence.keys};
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
      element_(device.products(op.query.dtype).element),
      group_(GroupSize(op)),
      max_columns_(RoundUp(BlockPositions(op) * group_, kernels_.lanes)),
      staging_(arena.Allocate(op.query.dtype, max_columns_, LargerHeadSize(op))),
      scores_(AllocateScores(arena)),
      weights_(AllocateRounded(arena, scores_)),
      bias_(op.masked() ? AllocateScores(arena) : Matrix{}),
      column_positions_(AllocateArray<int32_t>(arena, max_columns_)),
      random_starts_(AllocateArray<uint32_t>(arena, max_columns_)),
      random_steps_(AllocateArray<uint32_t>(arena, max_columns_)),
      left_(arena, kernels_, device.products(op.query.dtype), std::max(kTileKeys, max_columns_),
            std::max({kTileKeys, max_columns_, LargerHeadSize(op)})),
      transposed_queries_(arena, device.products(op.query.dtype), op.head_size(), max_columns_) {}

void QueryBlock::MoveTo(const Sequence& sequence, int64_t kv_head, Interval positions) {
  sequence_ = &sequence;
  kv_head_ = kv_head;
  positions_ = positions;
  std::fill_n(column_positions_, padded_columns(), -1);  // Padding's results are never used.
  ForEachColumn([&](int64_t column, int64_t row, int64_t head) {
    // A query that is not causal sees what one after the last key would.
    column_positions_[column] =
        static_cast<int32_t>(op_.settings.causal ? row - sequence.query_origin : sequence.keys);
    if (op_.settings.dropout.rate == 0) return;
    const DropoutRow random =
        op_.settings.dropout.Row(sequence.number, head, row - sequence.first_query);
    random_starts_[column] = random.start;
    random_steps_[column] = random.step;
  });
  transposed_queries_.Pack(Collect(op_.query), true);
}

Matrix QueryBlock::KeyRows(const Matrix& matrix, Interval keys) const {
  const int64_t size = matrix.cols / op_.settings.kv_heads;
  return matrix.Rows(sequence_->first_key + keys.first, keys.size()).Cols(kv_head_ * size, size);
}

Matrix QueryBlock::Collect(const Matrix& matrix) const {
  const int64_t size = matrix.cols / op_.settings.query_heads;
  ForEachColumn([&](int64_t column, int64_t row, int64_t head) {
    std::memcpy(staging_.Address(column, 0), matrix.Address(row, head * size),
                size * SizeOf(matrix.dtype));
  });
  return staging_.Rows(0, columns()).Cols(0, size);
}

const float* QueryBlock::Bias(Interval keys) const {
  if (!op_.masked()) return nullptr;
  const MaskLayout& layout = op_.settings.mask_layout;
  ForEachColumn([&](int64_t column, int64_t row, int64_t head) {
    const int64_t mask_row = sequence_->number * layout.sequence_rows + head * layout.head_rows +
                             (row - sequence_->first_query) * layout.query_rows;
    for (int64_t key = keys.first; key < keys.end; ++key) {
      const bool is_padding =
          op_.key_mask.present() && op_.key_mask.Row<int32_t>(0)[sequence_->first_key + key] == 0;
      bias_.Row<float>(key - keys.first)[column] =
          is_padding ? kHidden : MaskElement(op_.mask, mask_row, key - layout.free_keys);
    }
  });
  return bias_.Row<float>(0);
}

ScoreTile QueryBlock::Score(Interval keys) const {
  const Matrix scores = scores_.Rows(0, keys.size()).Cols(0, padded_columns());
  left_.Multiply(KeyRows(op_.key, keys), false, transposed_queries_, scores, false,
                 {KeyRows(op_.value, keys)});
  const AttentionSettings& settings = op_.settings;
  const bool hides_none = !settings.causal || (keys.end <= positions_.first + 1 &&
                                               positions_.end - keys.first <= Window(op_));
  return {.scores = scores,
          .weights = weights_.Rows(0, scores.rows).Cols(0, scores.cols),
          .positions = column_positions_,
          .first_key = static_cast<int32_t>(keys.first),
          .window = static_cast<int32_t>(Window(op_)),
          .scale = static_cast<float>(settings.scale),
          .softcap = static_cast<float>(settings.softcap),
          .is_plain = hides_none && settings.softcap == 0 && settings.scale > 0 && !op_.masked() &&
                      settings.dropout.rate == 0,
          .bias = Bias(keys),
          .random_starts = random_starts_,
          .random_steps = random_steps_,
          .threshold = settings.dropout.threshold(),
          .kept_scale = static_cast<float>(1 / (1 - settings.dropout.rate))};
}

Matrix QueryBlock::AllocateScores(Arena& arena) const {
  // The extra line spreads a column over all the cache's sets.
  return arena.Allocate(DType::kF32, kTileKeys, max_columns_ + kWordsPerLine);
}

Matrix QueryBlock::AllocateRounded(Arena& arena, const Matrix& scores) const {
  return element_ == DType::kF32 ? scores : arena.Allocate(element_, kTileKeys, max_columns_);
}

}  // namespace lapidary::cpu
