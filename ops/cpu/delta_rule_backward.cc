// A task takes one key head of one document. It goes forward to keep each chunk's S and W, and then
// back. In the terms of delta_chunk.h, with dO the output's gradient and dS' that of S':
//   Y = (Q K^T * M)^T dO + b K dS' - G^T dV,  dV = beta Y      solved from the last row up
//   d_beta = the sum of each row of Y * W
//   E = dO U^T * M,  F = -dV U^T * M below its diagonal
//   dQ = a dO S^T + E K
//   K1 = -a dV S^T + F K                       through what the keys read,
//   K2 = E^T Q + F^T K + b U dS'^T             and through what they write
//   dS = a[n - 1] dS' + Q^T (a dO) - K^T (a dV)
//   dg[i] = sum(S' * dS') + the sum of the rows from i on of Q * dQ + K * (K1 - K2)
// Stacking Q over K, dO over -dV and E over F makes each pair of products one.

#include "ops/cpu/delta_chunk.h"
#include "ops/cpu/ops.h"
#include "util/error.h"

namespace lapidary::cpu {
namespace {

int64_t MostRows(const DeltaRuleBackwardOp& op) {
  return op.longest > 0 ? std::min(op.longest, op.input.rows) : op.input.rows;
}

class DeltaBackward {
 public:
  DeltaBackward(Arena& arena, const Kernels& kernels, const DeltaRuleBackwardOp& op)
      : kernels_(kernels),
        op_(op),
        heads_(op.heads),
        chunk_(arena, kernels,
               {.input = op.input,
                .gates = op.gates,
                .log_rate = op.log_rate,
                .step_bias = op.step_bias,
                .heads = op.heads}),
        kept_(arena.Allocate(DType::kF32,
                             DivideRoundingUp(MostRows(op), kChunkRows) * heads_.group() *
                                 (heads_.key_size + kChunkRows),
                             heads_.value_size)),
        d_states_(arena.Allocate(DType::kF32, heads_.group() * heads_.key_size, heads_.value_size)),
        d_values_(arena.Allocate(DType::kF32, 2 * kChunkRows, heads_.value_size)),
        squares_(arena.Allocate(DType::kF32, 2 * kChunkRows, kChunkRows)),
        d_reading_(arena.Allocate(DType::kF32, 2 * kChunkRows, heads_.key_size)),
        d_writing_(arena.Allocate(DType::kF32, kChunkRows, heads_.key_size)),
        d_units_(arena.Allocate(DType::kF32, 2 * kChunkRows, heads_.key_size)) {}

  void Run(int64_t document, int64_t key_head) {
    const int64_t start = op_.offsets.Row<int32_t>(0)[document];
    const int64_t length = op_.offsets.Row<int32_t>(0)[document + 1] - start;
    chunks_ = DivideRoundingUp(length, kChunkRows);
    const auto for_each_head = [&](int64_t chunk, const auto& step) {
      index_ = chunk;
      first_row_ = start + chunk * kChunkRows;
      chunk_.MoveTo(first_row_, std::min(kChunkRows, length - chunk * kChunkRows), key_head);
      for (member_ = 0; member_ < heads_.group(); ++member_) {
        head_ = key_head * heads_.group() + member_;
        chunk_.TurnTo(head_);
        step();
      }
    };
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) for_each_head(chunk, [&] { Keep(); });
    std::fill_n(d_states_.Row<float>(0), d_states_.size(), 0);
    for (int64_t chunk = chunks_; chunk-- > 0;) {
      std::fill_n(d_units_.Row<float>(0), d_units_.size(), 0);
      for_each_head(chunk, [&] {
        DifferentiateValues();
        DifferentiateKeys();
        DifferentiateDecays();
        DifferentiateState();
      });
      WriteQueriesAndKeys(key_head);
    }
  }

 private:
  // Of the present value head: S, and W below it.
  Matrix Kept(int64_t chunk) const {
    const int64_t rows = heads_.key_size + kChunkRows;
    return kept_.Rows((chunk * heads_.group() + member_) * rows, rows);
  }
  Matrix StateBefore(int64_t chunk) const { return Kept(chunk).Rows(0, heads_.key_size); }
  Matrix surprises() const { return Kept(index_).Rows(heads_.key_size, chunk_.rows()); }
  Matrix d_state() const { return d_states_.Rows(member_ * heads_.key_size, heads_.key_size); }
  // S is zero in the first chunk, and dS' in the last.
  bool is_first() const { return index_ == 0; }
  bool is_last() const { return index_ + 1 == chunks_; }

  void Keep() {
    const Matrix state = StateBefore(index_);
    if (is_first()) {
      std::fill_n(state.Row<float>(0), Kept(0).size(), 0);
    } else {
      chunk_.Multiply(chunk_.keys(), state, surprises(), {});
    }
    chunk_.Solve(surprises());
    if (!is_last()) chunk_.Advance(state, StateBefore(index_ + 1));
  }

  // Leaves dO over -dV in d_values_.
  void DifferentiateValues() {
    const int64_t rows = chunk_.rows();
    const int64_t size = heads_.value_size;
    const Matrix d_output = d_values_.Rows(0, rows);
    const Matrix y = d_values_.Rows(rows, rows);
    const Matrix weights = squares_.Rows(0, rows).Cols(0, rows);
    for (int64_t row = 0; row < rows; ++row)
      kernels_.convert(size, {op_.d_output, first_row_ + row, head_ * size}, {d_output, row});
    if (!is_last()) {
      chunk_.Multiply(chunk_.keys(), d_state(), y, {});
      chunk_.ScaleRows(y, y, [&](int64_t row) { return chunk_.b(row); });
    }
    chunk_.Mask(chunk_.dots().Rows(0, rows), weights);
    chunk_.Multiply(weights, d_output, y, {.transpose_left = true, .accumulate = !is_last()});

    const Matrix key_dots = chunk_.dots().Rows(rows, rows);
    const Matrix surprises = this->surprises();
    std::array<float, kChunkRows> factors{};
    for (int64_t row = rows; row-- > 0;) {
      auto* const own = y.Row<float>(row);
      const int64_t count = rows - row - 1;
      for (int64_t later = row + 1; later < rows; ++later)
        factors[later - row - 1] = key_dots.Row<float>(row)[later] * chunk_.m(later, row);
      kernels_.add_rows({.matrix = y.Rows(row + 1, count), .count = count}, factors.data(), own);
      const float beta = chunk_.gates(row).beta;
      Floats(op_.d_gates, first_row_ + row)
          .Set(head_, kernels_.dot(size, own, {surprises, row}) * beta * (1 - beta));
      kernels_.scale_add(size, beta, own, {},
                         {op_.d_input, first_row_ + row, heads_.ValueCol(head_)});
      kernels_.scale_add(size, -beta, own, {}, own);
    }
  }

  // Leaves dQ over K1 in d_reading_ and K2 in d_writing_, and scales d_values_ by a.
  void DifferentiateKeys() {
    const int64_t rows = chunk_.rows();
    const Matrix d_values = d_values_.Rows(0, 2 * rows);
    const Matrix squares = squares_.Rows(0, 2 * rows).Cols(0, rows);
    const Matrix d_reading = d_reading_.Rows(0, 2 * rows);
    const Matrix d_writing = d_writing_.Rows(0, rows);
    const Matrix changes = chunk_.changes();
    chunk_.Recall(surprises());
    chunk_.Multiply(d_values, changes, squares, {.transpose_right = true});
    for (const int64_t first : {int64_t{0}, rows})
      chunk_.Mask(squares.Rows(first, rows), squares.Rows(first, rows));
    for (int64_t row = 0; row < rows; ++row) squares.Row<float>(rows + row)[row] = 0;
    chunk_.Multiply(squares, chunk_.keys(), d_reading, {});
    chunk_.Multiply(squares, chunk_.both(), d_writing, {.transpose_left = true});

    constexpr DeltaChunk::Form kAddTransposed = {.transpose_right = true, .accumulate = true};
    if (!is_first()) {
      chunk_.ScaleRows(d_values, d_values, [&](int64_t row) { return chunk_.a(row % rows); });
      chunk_.Multiply(d_values, StateBefore(index_), d_reading, kAddTransposed);
    }
    if (!is_last()) {
      chunk_.ScaleRows(changes, changes, [&](int64_t row) { return chunk_.b(row); });
      chunk_.Multiply(changes, d_state(), d_writing, kAddTransposed);
    }
    auto* const d_keys = d_units_.Row<float>(rows);
    kernels_.scale_add(d_reading.size(), 1, {d_reading, 0}, {d_units_, 0}, {d_units_, 0});
    kernels_.scale_add(d_writing.size(), 1, {d_writing, 0}, d_keys, d_keys);
  }

  void DifferentiateDecays() const {
    const int64_t rows = chunk_.rows();
    const Matrix both = chunk_.both();
    const auto dot = [&](int64_t unit, const Matrix& gradients, int64_t row) {
      return kernels_.dot(both.cols, {both, unit}, {gradients, row});
    };
    float d_g =
        is_last() ? 0
                  : kernels_.dot(heads_.state_size(), {StateBefore(index_ + 1), 0}, {d_state(), 0});
    for (int64_t row = rows; row-- > 0;) {
      d_g += dot(row, d_reading_, row) + dot(rows + row, d_reading_, rows + row) -
             dot(rows + row, d_writing_, row);
      const DeltaGates& gates = chunk_.gates(row);
      Floats(op_.d_gates, first_row_ + row).Set(heads_.value_heads + head_, d_g * gates.g_slope);
      op_.d_log_rates.Row<float>(first_row_ + row)[head_] = d_g * gates.g;
    }
  }

  void DifferentiateState() {
    if (is_first()) return;
    const Floats gradient(d_state(), 0);
    kernels_.scale_add(heads_.state_size(), chunk_.a(chunk_.rows() - 1), gradient, {}, gradient);
    chunk_.Multiply(chunk_.both(), d_values_.Rows(0, 2 * chunk_.rows()), d_state(),
                    {.transpose_left = true, .accumulate = true});
  }

  // Through the division by their lengths.
  void WriteQueriesAndKeys(int64_t key_head) const {
    const int64_t rows = chunk_.rows();
    const int64_t size = heads_.key_size;
    const Matrix both = chunk_.both();
    for (int64_t row = 0; row < 2 * rows; ++row) {
      const bool is_query = row < rows;
      const Floats unit(both, row);
      const Floats d_unit(d_units_, row);
      const float along =
          kernels_.dot(size, unit, d_unit) * static_cast<float>(is_query ? size : 1);
      kernels_.scale_add(size, -along, unit, d_unit, d_unit);
      kernels_.scale_add(size, 1 / chunk_.length(row), d_unit, {},
                         {op_.d_input, first_row_ + row % rows,
                          is_query ? heads_.QueryCol(key_head) : heads_.KeyCol(key_head)});
    }
  }

  const Kernels& kernels_;
  const DeltaRuleBackwardOp& op_;
  DeltaHeads heads_;
  DeltaChunk chunk_;
  Matrix kept_;
  Matrix d_states_;
  Matrix d_values_;
  Matrix squares_;  // E over F.
  Matrix d_reading_;
  Matrix d_writing_;
  Matrix d_units_;  // dQ over dK, summed over the value heads.
  int64_t chunks_ = 0;
  int64_t index_ = 0;  // Of the chunk.
  int64_t first_row_ = 0;
  int64_t head_ = 0;
  int64_t member_ = 0;  // The head's place in its group.
};

}  // namespace

int64_t WorkspaceBytes(const Device& device, const DeltaRuleBackwardOp& op) {
  return BytesFor<PerWorker>(device, BytesFor<DeltaBackward>(device.kernels, op));
}

void Run(const Device& device, const DeltaRuleBackwardOp& op, Workspace workspace) {
  CheckOffsets(DeltaRuleBackwardOp::kName, "offsets", op.offsets, op.input.rows);
  const int64_t documents = op.offsets.cols - 1;
  const int32_t* const offsets = op.offsets.Row<int32_t>(0);
  for (int64_t document = 0; document < documents; ++document) {
    const int64_t rows = offsets[document + 1] - offsets[document];
    Require(rows <= MostRows(op), "{}: a document has {} rows, but longest is {}",
            DeltaRuleBackwardOp::kName, rows, op.longest);
  }
  Arena arena(workspace);
  const PerWorker memory(arena, device, BytesFor<DeltaBackward>(device.kernels, op));
  const int64_t key_heads = op.heads.key_heads;
  device.ForEachTask(documents * key_heads, [&](int64_t task, int worker) {
    Arena own(memory.Bytes(worker));
    DeltaBackward(own, device.kernels, op).Run(task / key_heads, task % key_heads);
  });
}

}  // namespace lapidary::cpu
