#include <array>

#include "ops/cpu/ops.h"
#include "ops/cpu/rms_norm.h"

namespace lapidary::cpu {
namespace {

// A head in fp32 for each worker, on its way between the norm and the rotation.
struct Heads : PerWorker {
  Heads(Arena& arena, const Device& device, int64_t head_size)
      : PerWorker(arena, device, head_size * SizeOf(DType::kF32)) {}
};

template <typename Op>
const float* AnglesOf(const Op& op, int64_t token) {
  return op.table.template Row<float>(op.positions.template Row<int32_t>(0)[token]);
}

// The queries' row of a norm weight or its gradient, or the keys'.
Matrix RowOfKind(const Matrix& weights, bool is_key) {
  return is_key && weights.rows < 2 ? Matrix{} : weights.Rows(is_key ? 1 : 0, 1);
}

template <typename Op>
std::array<Norm, 2> NormsOf(const Op& op) {
  return {MakeNorm(RowOfKind(op.norm_weight, false), op.norm),
          MakeNorm(RowOfKind(op.norm_weight, true), op.norm)};
}

struct RopeScratch {
  RopeScratch(Arena& arena, const Device& device, const RopeBackwardOp& op)
      : heads(arena, device, op.head_size()),
        d_query_weight(arena, RowOfKind(op.d_norm_weight, false), op.input.rows),
        d_key_weight(arena, RowOfKind(op.d_norm_weight, true), op.input.rows) {}

  Heads heads;
  RunSums d_query_weight;
  RunSums d_key_weight;
};

}  // namespace

int64_t WorkspaceBytes(const Device& device, const RopeOp& op) {
  return BytesFor<Heads>(device, op.head_size());
}

void Run(const Device& device, const RopeOp& op, Workspace workspace) {
  CheckIndices(RopeOp::kName, "positions", op.positions, op.table.rows);
  const int64_t head_size = op.head_size();
  const std::array<Norm, 2> norms = NormsOf(op);
  Arena arena(workspace);
  const Heads heads(arena, device, head_size);
  device.ForEachRow(
      op.input.rows, device.Divide(op.input).rows_each(), [&](int64_t token, int worker) {
        for (int64_t col = 0; col < op.input.cols; col += head_size) {
          Floats head(op.input, token, col);
          if (op.norm_weight.present()) {
            device.kernels.rms_norm(norms[col < op.first_key_col() ? 0 : 1], head, {},
                                    heads.Values(worker));
            head = heads.Values(worker);
          }
          device.kernels.rotate(head_size, AnglesOf(op, token), 1, head, {op.output, token, col});
        }
      });
}

int64_t WorkspaceBytes(const Device& device, const RopeBackwardOp& op) {
  return BytesFor<RopeScratch>(device, op);
}

void Run(const Device& device, const RopeBackwardOp& op, Workspace workspace) {
  CheckIndices(RopeBackwardOp::kName, "positions", op.positions, op.table.rows);
  const int64_t head_size = op.head_size();
  const std::array<Norm, 2> norms = NormsOf(op);
  Arena arena(workspace);
  const RopeScratch scratch(arena, device, op);
  device.ForEachRow(op.input.rows, RunSums::kRun, [&](int64_t token, int worker) {
    const std::array d_weights = {scratch.d_query_weight.For(token),
                                  scratch.d_key_weight.For(token)};
    for (int64_t col = 0; col < op.input.cols; col += head_size) {
      const Floats d_input(op.d_input, token, col);
      const Floats d_head = op.norm_weight.present() ? scratch.heads.Values(worker) : d_input;
      device.kernels.rotate(head_size, AnglesOf(op, token), -1, {op.d_output, token, col}, d_head);
      if (!op.norm_weight.present()) continue;
      const size_t kind = col < op.first_key_col() ? 0 : 1;
      device.kernels.rms_norm_backward(norms[kind], {op.input, token, col}, d_head, d_input, false,
                                       d_weights[kind]);
    }
  });
  scratch.d_query_weight.Finish(device);
  scratch.d_key_weight.Finish(device);
}

}  // namespace lapidary::cpu
