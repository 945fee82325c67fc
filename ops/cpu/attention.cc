// A task takes one block of queries through the tiles that it sees, with a running softmax.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "ops/cpu/attention_tiles.h"
#include "ops/cpu/ops.h"

namespace lapidary::cpu {
namespace {

class ForwardWorker {
 public:
  ForwardWorker(Arena& arena, const Device& device, const AttentionOp& op)
      : kernels_(device.kernels),
        op_(op),
        block_(arena, device, op),
        values_(arena, device.products(op.query.dtype), kTileKeys, op.value_size()),
        sums_(arena.Allocate(DType::kF32, block_.max_columns(), op.value_size())),
        maximum_(AllocateArray<float>(arena, block_.max_columns())),
        total_(AllocateArray<float>(arena, block_.max_columns())),
        rescale_(AllocateArray<float>(arena, block_.max_columns())) {}

  void Run(const Sequence& sequence, int64_t kv_head, Interval positions) {
    block_.MoveTo(sequence, kv_head, positions);
    // Finite, so that a tile in which a query sees nothing does not give it infinity - infinity.
    std::fill_n(maximum_, block_.padded_columns(), std::numeric_limits<float>::lowest());
    std::fill_n(total_, block_.padded_columns(), 0);
    const Interval seen = KeysSeen(op_, sequence, positions);
    for (int64_t tile = seen.first / kTileKeys; tile * kTileKeys < seen.end; ++tile) {
      AddTile(seen.InCell(tile, kTileKeys), tile * kTileKeys > seen.first);
    }
    block_.ForEachColumn([&](int64_t column, int64_t row, int64_t head) {
      kernels_.scale_add(sums_.cols, total_[column] == 0 ? 0 : 1 / total_[column], {sums_, column},
                         {}, {op_.output, row, head * sums_.cols});
      op_.log_sum_exp.Row<float>(head)[row] = maximum_[column] + std::log(total_[column]);
    });
    if (op_.weights.present()) WriteWeights({seen.first, std::min(seen.end, op_.weighed_keys())});
  }

 private:
  // A second pass, in which the maxima no longer rise.
  void WriteWeights(Interval seen) {
    for (int64_t first = seen.first; first < seen.end; first += kTileKeys) {
      ScoreTile tile = block_.Score({first, std::min(seen.end, first + kTileKeys)});
      tile.weights = tile.scores;
      kernels_.softmax_step(tile, maximum_, rescale_, rescale_);
      block_.ForEachColumn([&](int64_t column, int64_t row, int64_t head) {
        float* const weights = op_.weights.Row<float>(row) + head * op_.weighed_keys() + first;
        for (int64_t key = 0; key < tile.scores.rows && total_[column] != 0; ++key)
          weights[key] = tile.scores.Row<float>(key)[column] / total_[column];
      });
    }
  }

  void AddTile(Interval keys, bool accumulate) {
    const ScoreTile tile = block_.Score(keys);
    kernels_.softmax_step(tile, maximum_, total_, rescale_);
    const Matrix sums = sums_.Rows(0, block_.columns());
    for (int64_t column = 0; accumulate && column < sums.rows; ++column) {
      if (rescale_[column] == 1) continue;
      kernels_.scale_add(sums.cols, rescale_[column], {sums, column}, {}, {sums, column});
    }
    values_.Pack(block_.KeyRows(op_.value, keys), false);
    block_.left().Multiply(tile.weights.Cols(0, sums.rows), true, values_, sums, accumulate);
  }

  const Kernels& kernels_;
  const AttentionOp& op_;
  QueryBlock block_;
  RightOperand values_;
  Matrix sums_;  // [columns, value_size]: the output before it is divided by the total
  float* maximum_;
  float* total_;
  float* rescale_;
};

struct ForwardScratch {
  ForwardScratch(Arena& arena, const Device& device, const AttentionOp& op)
      : cells(AllocateCells(arena, op)),
        workers(arena, device, BytesFor<ForwardWorker>(device, op)) {}

  std::span<Cell> cells;
  PerWorker workers;
};

void WriteQueriesThatSeeNothing(const AttentionOp& op) {
  for (int64_t index = 0; index < op.sequences(); ++index) {
    const Sequence sequence(op, index);
    for (int64_t row = sequence.first_query; row < sequence.query_origin; ++row) {
      std::memset(op.output.Address(row, 0), 0, op.output.cols * SizeOf(op.output.dtype));
      for (int64_t head = 0; head < op.settings.query_heads; ++head) {
        op.log_sum_exp.Row<float>(head)[row] = -std::numeric_limits<float>::infinity();
      }
    }
  }
}

}  // namespace

int64_t WorkspaceBytes(const Device& device, const AttentionOp& op) {
  return BytesFor<ForwardScratch>(device, op);
}

void Run(const Device& device, const AttentionOp& op, Workspace workspace) {
  Arena arena(workspace);
  const ForwardScratch scratch(arena, device, op);
  const int64_t block_positions = BlockPositions(op);
  const std::span<Cell> blocks = ListCells(op, block_positions, scratch.cells);
  WriteQueriesThatSeeNothing(op);
  if (op.weights.present()) Run(device, FillOp{.output = op.weights}, {});
  const int64_t count = std::ssize(blocks);
  device.ForEachTask(count * op.settings.kv_heads, [&](int64_t task, int worker) {
    const Cell block = blocks[count - 1 - task % count];  // The longest go first.
    const Sequence sequence(op, block.sequence);
    Arena own(scratch.workers.Bytes(worker));
    ForwardWorker(own, device, op)
        .Run(sequence, task / count, sequence.queries.InCell(block.index, block_positions));
  });
}

}  // namespace lapidary::cpu
