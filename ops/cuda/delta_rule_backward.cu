// With S the state after a row, D its gradient, w = value - S^T k before the write, and y = D^T k:
//   D = q d_output^T + exp(g') (D' - k' beta' y'^T),  where ' marks the next row
//   d_value = beta y,  d_beta = y . w,  dq = S d_output
//   dk = beta (D w - exp(g) S_before y)
//   dg = dg' + d_output . output - d_value . value
// w and y need sums down the state's columns. Given them, dq and dk need sums along its rows, which
// then do not depend on each other either. So one kernel takes columns forward and back, another
// takes rows forward and back, and neither needs S and D at once.

#include "ops/cuda/delta_rule.cuh"
#include "ops/cuda/ops.h"
#include "util/arena.h"

namespace lapidary::cuda {
namespace {

// dg's running sum would gather rounding errors. So before every such row the state is kept, and
// the sum starts again from dg = sum(S_before * its gradient).
constexpr int64_t kAnchorRows = 64;

// All fp32, with a column for each line of each value head.
struct DeltaScratch {
  static DeltaScratch For(const DeltaRuleBackwardOp& op, Arena& arena) {
    const DeltaHeads& heads = op.heads;
    const int64_t rows = op.input.rows;
    const auto by_line = [&](int64_t lines) {
      return arena.Allocate(DType::kF32, rows, heads.value_heads * lines);
    };
    return {static_cast<RowFactors*>(by_line(sizeof(RowFactors) / sizeof(float)).data),
            arena.Allocate(DType::kF32, DivideRoundingUp(rows, kAnchorRows),
                           heads.output_cols() * RoundUp(heads.key_size, kChunk)),
            by_line(heads.value_size),
            by_line(heads.value_size),
            by_line(heads.value_size),
            by_line(heads.key_size),
            by_line(heads.key_size)};
  }

  RowFactors* factors;
  Matrix anchors;  // Column after column, each padded to whole chunks.
  Matrix w;
  Matrix y;
  Matrix d_g;  // Each column's share. At first it holds the outputs.
  Matrix d_q;
  Matrix d_k;
};

struct BackwardTeams : LineTeams<DeltaRuleBackwardOp> {
  DeltaScratch scratch;

  LAPIDARY_DEVICE void Put(const Matrix& matrix, int64_t row, float value) const {
    if (Stores()) StoreElement(matrix, row, OwnCol(), value);
  }
  // What this thread has put there.
  LAPIDARY_DEVICE float Recall(const Matrix& matrix, int64_t row) const {
    return Stores() ? LoadElement(matrix, row, OwnCol()) : 0;
  }
};

template <bool kWhole>
struct DeltaColumnsBackward : BackwardTeams {
  LAPIDARY_DEVICE Place AnchorOf(int64_t row) const {
    const int64_t padded = (op.heads.key_size + kChunk - 1) / kChunk * kChunk;
    return PlaceOfLane(row / kAnchorRows, OwnCol() * padded, IsLive() ? padded : 0, Lane());
  }

  LAPIDARY_DEVICE void Run() const {
    if (!WarpIsLive()) return;
    const int64_t first = Offset(0);
    const int64_t end = Offset(1);
    Chunk column = {};
    for (int64_t row = first; row < end; ++row) {
      if (row % kAnchorRows == 0) Store<true>(AsF32(scratch.anchors), AnchorOf(row), column);
      const ColumnResult result = Step(ReadRow<kWhole>(row), column);
      Put(AsF32(scratch.w), row, result.surprise);
      Put(AsF32(scratch.d_g), row, result.output);
    }

    Chunk d_column = {};
    float d_g = 0;
    for (int64_t row = end - 1; row >= first; --row) {
      const ColumnRow read = ReadRow<kWhole>(row);
      const RowFactors& by = read.factors;
      const float d_output = LoadElement(op.d_output, row, OwnCol());
      d_column =
          ChunkOf([&](int i) { return d_column[i] + read.query[i] * (by.query_scale * d_output); });
      const float y = by.key_scale * DotOverTeam(read.key, d_column);
      const float d_value = by.beta * y;
      d_column = ChunkOf(
          [&](int i) { return by.decay * (d_column[i] - read.key[i] * (by.key_scale * d_value)); });
      d_g += d_output * Recall(AsF32(scratch.d_g), row) - d_value * read.value;
      if (row % kAnchorRows == 0)
        d_g = DotOverTeam(d_column, Load<true>(AsF32(scratch.anchors), AnchorOf(row)));
      Put(AsF32(scratch.y), row, y);
      Put(AsF32(scratch.d_g), row, d_g);
      if (Stores()) StoreElement(op.d_input, row, op.heads.ValueCol(Head()) + Line(), d_value);
    }
  }
};

template <bool kWhole>
struct DeltaRowsBackward : BackwardTeams {
  struct Terms {
    RowFactors by;
    float q;
    float k;
    Chunk w;
    Chunk y;
    Chunk d_output;
  };

  LAPIDARY_DEVICE Terms TermsOf(int64_t row) const {
    const DeltaHeads& heads = op.heads;
    const RowFactors by = FactorsOf(row);
    const Place at = PlaceOfLane(row, Head() * heads.value_size, heads.value_size, Lane());
    return {by,
            by.query_scale * LoadElement(op.input, row, heads.QueryCol(KeyHead()) + Line()),
            by.key_scale * LoadElement(op.input, row, heads.KeyCol(KeyHead()) + Line()),
            Load<kWhole>(AsF32(scratch.w), at),
            Load<kWhole>(AsF32(scratch.y), at),
            Load<kWhole>(op.d_output, at)};
  }

  LAPIDARY_DEVICE void Run() const {
    if (!WarpIsLive()) return;
    const int64_t first = Offset(0);
    const int64_t end = Offset(1);
    Chunk line = {};
    for (int64_t row = first; row < end; ++row) {
      const Terms terms = TermsOf(row);
      const RowFactors& by = terms.by;
      Put(AsF32(scratch.d_k), row, by.decay * DotOverTeam(line, terms.y));
      line = ChunkOf([&](int i) { return by.decay * line[i] + terms.k * by.beta * terms.w[i]; });
      Put(AsF32(scratch.d_q), row, DotOverTeam(line, terms.d_output));
    }

    Chunk d_line = {};
    for (int64_t row = end - 1; row >= first; --row) {
      const Terms terms = TermsOf(row);
      const RowFactors& by = terms.by;
      d_line = ChunkOf([&](int i) { return d_line[i] + terms.q * terms.d_output[i]; });
      const float written = DotOverTeam(d_line, terms.w);
      Put(AsF32(scratch.d_k), row, by.beta * (written - Recall(AsF32(scratch.d_k), row)));
      d_line =
          ChunkOf([&](int i) { return by.decay * (d_line[i] - terms.k * by.beta * terms.y[i]); });
    }
  }
};

// A warp takes one key head of one row, sums its value heads' lines, and goes back through the
// gates and the division by the lengths.
struct FinishDeltaGradients {
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kMinBlocks = 4;

  DeltaRuleBackwardOp op;
  DeltaScratch scratch;

  static LAPIDARY_DEVICE int Lane() { return ThreadIndex() % kWarpSize; }
  LAPIDARY_DEVICE int64_t HeadOf(int64_t member) const {
    return BlockY() * op.heads.group() + member;
  }
  static LAPIDARY_DEVICE Chunk LinesOf(const Matrix& matrix, int64_t row, int64_t head,
                                       int64_t lines) {
    return Load<false>(AsF32(matrix), PlaceOfLane(row, head * lines, lines, Lane()));
  }

  // The unit vector is `scale` times the input at `col`, and has a length of 1 / sqrt(`stretch`).
  LAPIDARY_DEVICE void ThroughLength(int64_t row, int64_t col, const Matrix& d_units, float scale,
                                     float stretch) const {
    const int64_t size = op.heads.key_size;
    Chunk d_unit = {};
    for (int64_t member = 0; member < op.heads.group(); ++member) {
      const Chunk share = LinesOf(d_units, row, HeadOf(member), size);
      d_unit = ChunkOf([&](int i) { return d_unit[i] + share[i]; });
    }
    const Place at = PlaceOfLane(row, col, size, Lane());
    const Chunk raw = Load<false>(op.input, at);
    const float along = ReduceLanes(Dot(raw, d_unit)) * scale * scale * stretch;
    Store<false>(op.d_input, at,
                 ChunkOf([&](int i) { return scale * (d_unit[i] - along * raw[i]); }));
  }

  LAPIDARY_DEVICE void ThroughGates(int64_t row, int64_t head) const {
    const int64_t size = op.heads.value_size;
    const float d_beta =
        ReduceLanes(Dot(LinesOf(scratch.w, row, head, size), LinesOf(scratch.y, row, head, size)));
    const float d_g =
        ReduceLanes(Dot(LinesOf(scratch.d_g, row, head, size), ChunkOf([](int) { return 1.0F; })));
    if (Lane() != 0) return;
    const Sloped g = LogDecay(op, row, head);
    StoreElement(op.d_gates, row, head, d_beta * Sigmoid(LoadElement(op.gates, row, head)).slope);
    StoreElement(op.d_gates, row, op.heads.value_heads + head, d_g * g.slope);
    StoreElement(AsF32(op.d_log_rates), row, head, d_g * g.value);
  }

  LAPIDARY_DEVICE void Run() const {
    const DeltaHeads& heads = op.heads;
    const int64_t row = int64_t{BlockX()} * kWarps + ThreadIndex() / kWarpSize;
    if (row >= op.input.rows) return;
    const RowFactors by = LoadGlobal(scratch.factors + (row * heads.value_heads + HeadOf(0)));
    ThroughLength(row, heads.QueryCol(BlockY()), scratch.d_q, by.query_scale,
                  static_cast<float>(heads.key_size));
    ThroughLength(row, heads.KeyCol(BlockY()), scratch.d_k, by.key_scale, 1);
    for (int64_t member = 0; member < heads.group(); ++member) ThroughGates(row, HeadOf(member));
  }
};

}  // namespace

int64_t WorkspaceBytes(const DeltaRuleBackwardOp& op) {
  Arena arena = Arena::ForPlanning();
  DeltaScratch::For(op, arena);
  return arena.peak();
}

void Run(const Device& device, const DeltaRuleBackwardOp& op, Workspace workspace) {
  const DeltaHeads& heads = op.heads;
  Arena arena(workspace);
  const DeltaScratch scratch = DeltaScratch::For(op, arena);
  PrepareRows(device,
              {.input = op.input,
               .gates = op.gates,
               .log_rate = op.log_rate,
               .step_bias = op.step_bias,
               .heads = heads},
              scratch.factors);
  const BackwardTeams columns = {
      BackwardTeams::For(op, scratch.factors, heads.value_size, heads.key_size), scratch};
  LaunchChunked<DeltaColumnsBackward>(
      device, columns.grid(), heads.key_size % kChunk == 0 && RowsAreAligned({op.input}), columns);
  const BackwardTeams rows = {
      BackwardTeams::For(op, scratch.factors, heads.key_size, heads.value_size), scratch};
  LaunchChunked<DeltaRowsBackward>(
      device, rows.grid(), heads.value_size % kChunk == 0 && RowsAreAligned({op.d_output}), rows);
  Launch(device,
         {.x = DivideRoundingUp(op.input.rows, FinishDeltaGradients::kWarps), .y = heads.key_heads},
         FinishDeltaGradients{op, scratch});
}

}  // namespace lapidary::cuda
