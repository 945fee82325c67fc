#pragma once

#include <span>

#include "ops/attention.h"
#include "ops/cpu/device.h"
#include "ops/cpu/product.h"

namespace lapidary::cpu {

// How both directions of attention divide their work. A tile is up to kTileKeys keys by one block
// of queries. Both lie on a grid of positions within the sequence, so a sequence's results never
// depend on where it is packed.
inline constexpr int64_t kTileKeys = 64;

// Positions within a sequence.
struct Interval {
  int64_t size() const { return end - first; }
  // The part within cell `index` of a grid. It is empty, or of negative size, if there is none.
  Interval InCell(int64_t index, int64_t cell_size) const {
    return {.first = std::max(first, index * cell_size),
            .end = std::min(end, (index + 1) * cell_size)};
  }

  int64_t first;
  int64_t end;
};

struct Sequence {
  Sequence(const AttentionOp& op, int64_t index);

  int64_t number;
  int64_t first_query;  // A row, like the next two.
  int64_t first_key;
  int64_t query_origin;  // Where the query at position 0 is, or would be.
  int64_t keys;
  Interval queries;  // The positions of those that see a key. If not causal, they start at 0.
};

// One cell of a grid over a sequence's queries.
struct Cell {
  int32_t sequence;
  int32_t index;
};

// Room for the cells of a grid that is no finer than the blocks.
std::span<Cell> AllocateCells(Arena& arena, const AttentionOp& op);
// Those that hold a query. Throws if the offsets are not as the contract says.
std::span<Cell> ListCells(const AttentionOp& op, int64_t cell_size, std::span<Cell> room);

// By at least one of the queries at `positions`.
Interval KeysSeen(const AttentionOp& op, const Sequence& sequence, Interval positions);

// The positions in a block: a power of two that divides kTileKeys.
int64_t BlockPositions(const AttentionOp& op);

// The queries at a few positions, for all the heads that share one KV head, each a column of the
// scores. Sharing makes blocks short, so little of a tile on the diagonal is wasted.
class QueryBlock {
 public:
  QueryBlock(Arena& arena, const Device& device, const AttentionOp& op);

  // `sequence` must last until the next call.
  void MoveTo(const Sequence& sequence, int64_t kv_head, Interval positions);

  int64_t max_columns() const { return max_columns_; }
  int64_t columns() const { return positions_.size() * group_; }
  int64_t padded_columns() const { return RoundUp(columns(), kernels_.lanes); }

  // body(column, query row, query head)
  template <typename Body>
  void ForEachColumn(const Body& body) const {
    int64_t column = 0;
    for (int64_t position = positions_.first; position < positions_.end; ++position) {
      for (int64_t head = kv_head_ * group_; head < (kv_head_ + 1) * group_; ++head) {
        body(column++, sequence_->query_origin + position, head);
      }
    }
  }

  // The KV head's part of a matrix with a row per key.
  Matrix KeyRows(const Matrix& matrix, Interval keys) const;
  // The columns' heads from a matrix with a row per query, a row each. Valid until the next call.
  Matrix Collect(const Matrix& matrix) const;
  // The block's queries, collected by MoveTo.
  Matrix queries() const { return staging_.Rows(0, columns()).Cols(0, op_.head_size()); }

  // Multiplies `keys` by the queries.
  ScoreTile Score(Interval keys) const;
  // Room for as many scores, in the same layout.
  Matrix AllocateScores(Arena& arena) const;
  // Where values made from such `scores` go, for the next product to read as they lie.
  Matrix AllocateRounded(Arena& arena, const Matrix& scores) const;

  // Fits any product of the tile, its keys or its values.
  const LeftOperand& left() const { return left_; }

 private:
  // A tile's ScoreTile::bias.
  const float* Bias(Interval keys) const;

  const Kernels& kernels_;
  const AttentionOp& op_;
  DType element_;  // Of the products.
  int64_t group_;
  int64_t max_columns_;
  Matrix staging_;
  Matrix scores_;
  Matrix weights_;
  Matrix bias_;
  int32_t* column_positions_;
  uint32_t* random_starts_;
  uint32_t* random_steps_;
  LeftOperand left_;
  RightOperand transposed_queries_;

  const Sequence* sequence_ = nullptr;
  int64_t kv_head_ = 0;
  Interval positions_ = {};
};

}  // namespace lapidary::cpu
