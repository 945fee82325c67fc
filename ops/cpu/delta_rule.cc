// A task takes one key head of one document, with all its value heads.

#include "ops/cpu/delta_chunk.h"
#include "ops/cpu/ops.h"

namespace lapidary::cpu {
namespace {

class DeltaForward {
 public:
  DeltaForward(Arena& arena, const Kernels& kernels, const DeltaRuleOp& op)
      : kernels_(kernels),
        op_(op),
        chunk_(arena, kernels, op),
        states_(arena.Allocate(DType::kF32, 1, op.heads.group() * op.heads.state_size())),
        reads_(arena.Allocate(DType::kF32, 2 * kChunkRows, op.heads.value_size)),
        weights_(arena.Allocate(DType::kF32, kChunkRows, kChunkRows)) {}

  void Run(int64_t document, int64_t key_head) {
    // Fewer rows than this are not worth packing the state for.
    constexpr int64_t kFewestRows = 4;
    const DeltaHeads& heads = op_.heads;
    float* const states = StatesOf(document, key_head);
    const int64_t end = op_.offsets.Row<int32_t>(0)[document + 1];
    for (int64_t first = op_.offsets.Row<int32_t>(0)[document]; first < end; first += kChunkRows) {
      const int64_t rows = std::min(kChunkRows, end - first);
      chunk_.MoveTo(first, rows, key_head, /*multiplies=*/rows >= kFewestRows);
      for (int64_t member = 0; member < heads.group(); ++member) {
        const int64_t head = key_head * heads.group() + member;
        const Matrix state = Matrix::Dense(states + member * heads.state_size(), DType::kF32,
                                           heads.key_size, heads.value_size);
        const Matrix output =
            op_.output.Rows(first, rows).Cols(head * heads.value_size, heads.value_size);
        chunk_.TurnTo(head);
        if (rows < kFewestRows) {
          for (int64_t row = 0; row < rows; ++row)
            kernels_.delta_step(chunk_.Row(row), state, {output, row});
          continue;
        }
        Read(state, output);
        if (first + rows < end || op_.states.present()) chunk_.Advance(state, state);
      }
    }
  }

 private:
  float* StatesOf(int64_t document, int64_t key_head) const {
    if (op_.states.present()) {
      return op_.states.Row<float>(op_.state_rows.Row<int32_t>(0)[document]) +
             key_head * states_.cols;
    }
    std::fill_n(states_.Row<float>(0), states_.cols, 0);
    return states_.Row<float>(0);
  }

  void Read(const Matrix& state, const Matrix& output) {
    const int64_t rows = chunk_.rows();
    const Matrix sums = reads_.Rows(0, rows);
    const Matrix weights = weights_.Rows(0, rows).Cols(0, rows);
    chunk_.Multiply(chunk_.both(), state, reads_.Rows(0, 2 * rows), {});
    chunk_.Solve(reads_.Rows(rows, rows));
    chunk_.ScaleRows(sums, sums, [&](int64_t row) { return chunk_.a(row); });
    chunk_.Mask(chunk_.dots().Rows(0, rows), weights);
    chunk_.Multiply(weights, chunk_.changes(), sums, {.accumulate = true});
    for (int64_t row = 0; row < rows; ++row)
      kernels_.convert(sums.cols, {sums, row}, {output, row});
  }

  const Kernels& kernels_;
  const DeltaRuleOp& op_;
  DeltaChunk chunk_;
  Matrix states_;   // Of a key head's value heads, unless the op has them.
  Matrix reads_;    // Q S, then K S.
  Matrix weights_;  // Q K^T * M
};

}  // namespace

int64_t WorkspaceBytes(const Device& device, const DeltaRuleOp& op) {
  return BytesFor<PerWorker>(device, BytesFor<DeltaForward>(device.kernels, op));
}

void Run(const Device& device, const DeltaRuleOp& op, Workspace workspace) {
  CheckOffsets(DeltaRuleOp::kName, "offsets", op.offsets, op.input.rows);
  CheckIndices(DeltaRuleOp::kName, "state_rows", op.state_rows, op.states.rows);
  Arena arena(workspace);
  const PerWorker memory(arena, device, BytesFor<DeltaForward>(device.kernels, op));
  const int64_t key_heads = op.heads.key_heads;
  device.ForEachTask((op.offsets.cols - 1) * key_heads, [&](int64_t task, int worker) {
    Arena own(memory.Bytes(worker));
    DeltaForward(own, device.kernels, op).Run(task / key_heads, task % key_heads);
  });
}

}  // namespace lapidary::cpu
