#pragma once

#include <bit>
#include <cmath>

#include "ops/cuda/gate_functions.cuh"
#include "ops/cuda/reduce.cuh"
#include "ops/delta_rule.h"
#include "util/integer.h"

// The delta rule on a GPU is the recurrence itself, in fp32. The columns of a state do not depend
// on each other, so a team of lanes keeps one in its registers and takes it through a document.
namespace lapidary::cuda {

static_assert(DeltaHeads::kMaxSize == kWarpSize * kChunk);

// What is the same for all of a value head's teams in one row.
struct alignas(16) RowFactors {
  float query_scale;
  float key_scale;
  float decay;  // exp(g)
  float beta;
};

// Makes op.input.rows * value_heads of those.
void PrepareRows(const Device& device, const DeltaRuleOp& op, RowFactors* factors);

// g, and its slope with respect to a.
template <typename Op>
LAPIDARY_DEVICE Sloped LogDecay(const Op& op, int64_t row, int64_t head) {
  const float rate = expf(LoadElement(AsF32(op.log_rate), 0, head));
  const float a = LoadElement(op.gates, row, op.heads.value_heads + head) +
                  LoadElement(AsF32(op.step_bias), 0, head);
  return {-rate * ((a < 0 ? 0 : a) + log1pf(expf(-fabsf(a)))), -rate * Sigmoid(a).value};
}

// The lane's chunk of a vector of `size` that starts at `col`.
LAPIDARY_DEVICE Place PlaceOfLane(int64_t row, int64_t col, int64_t size, int lane) {
  return PlaceIn(row, col + int64_t{lane} * kChunk, col + size);
}

// Block (x, y, z) has document x and value head y, and its teams each have one line of the state:
// a column or a row. Those past the last line repeat it, so that their warp can shuffle, and store
// nothing.
template <typename Op>
struct LineTeams {
  static constexpr int kThreads = 128;
  static constexpr int kMinBlocks = 4;

  Op op;
  const RowFactors* factors;
  int lines;
  int lanes;  // In a team: a power of two.

  static LineTeams For(const Op& op, const RowFactors* factors, int64_t lines, int64_t line_size) {
    return {op, factors, static_cast<int>(lines),
            static_cast<int>(std::bit_ceil<uint64_t>(DivideRoundingUp(line_size, kChunk)))};
  }

  Grid grid() const {
    return {.x = op.offsets.cols - 1,
            .y = op.heads.value_heads,
            .z = DivideRoundingUp(lines, kThreads / lanes)};
  }

  static LAPIDARY_DEVICE int64_t Head() { return BlockY(); }
  LAPIDARY_DEVICE int64_t KeyHead() const { return BlockY() / static_cast<int>(op.heads.group()); }
  LAPIDARY_DEVICE int Lane() const { return ThreadIndex() & (lanes - 1); }
  LAPIDARY_DEVICE int Team() const { return (BlockZ() * kThreads + ThreadIndex()) / lanes; }
  LAPIDARY_DEVICE bool IsLive() const { return Team() < lines; }
  LAPIDARY_DEVICE bool WarpIsLive() const {
    return (BlockZ() * kThreads + (ThreadIndex() & -kWarpSize)) / lanes < lines;
  }
  LAPIDARY_DEVICE bool Stores() const { return IsLive() && Lane() == 0; }
  LAPIDARY_DEVICE int Line() const { return IsLive() ? Team() : lines - 1; }
  // Of the line's own element in a matrix with a column for each line of each head.
  LAPIDARY_DEVICE int64_t OwnCol() const { return Head() * lines + Line(); }
  LAPIDARY_DEVICE int64_t Offset(int after) const {
    return LoadGlobal(ElementAt<int32_t>(op.offsets, 0, BlockX() + after));
  }
  LAPIDARY_DEVICE RowFactors FactorsOf(int64_t row) const {
    return LoadGlobal(factors + (row * op.heads.value_heads + Head()));
  }
  LAPIDARY_DEVICE float DotOverTeam(const Chunk& first, const Chunk& second) const {
    return ReduceLanes(Dot(first, second), lanes);
  }

  // For teams that have columns.
  struct ColumnRow {
    RowFactors factors;
    Chunk query;  // Neither is scaled yet.
    Chunk key;
    float value;
  };

  template <bool kWhole>
  LAPIDARY_DEVICE ColumnRow ReadRow(int64_t row) const {
    const DeltaHeads& heads = op.heads;
    return {
        FactorsOf(row),
        Load<kWhole>(op.input, PlaceOfLane(row, heads.QueryCol(KeyHead()), heads.key_size, Lane())),
        Load<kWhole>(op.input, PlaceOfLane(row, heads.KeyCol(KeyHead()), heads.key_size, Lane())),
        LoadElement(op.input, row, heads.ValueCol(Head()) + Line())};
  }

  struct ColumnResult {
    float surprise;  // value - S^T k, before it is written
    float output;
  };

  LAPIDARY_DEVICE ColumnResult Step(const ColumnRow& row, Chunk& column) const {
    const RowFactors& by = row.factors;
    const float surprise = row.value - by.decay * by.key_scale * DotOverTeam(row.key, column);
    const float change = by.key_scale * by.beta * surprise;
    column = ChunkOf([&](int i) { return by.decay * column[i] + row.key[i] * change; });
    return {surprise, by.query_scale * DotOverTeam(row.query, column)};
  }
};

}  // namespace lapidary::cuda
