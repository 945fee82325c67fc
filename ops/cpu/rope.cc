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

}  // namespace

int64_t WorkspaceBytes(const Device& device, const RopeOp& op) {
  return BytesFor<Heads>(device, op.head_size());
}

void Run(const Device& device, const RopeOp& op, Workspace workspace) {
  CheckIndices(RopeOp::kName, "positions", op.positions, op.table.rows);
  const int64_t head_size = op.head_size();
  const Norm norm = MakeNorm(op.norm_weight, op.norm);
  Arena arena(workspace);
  const Heads heads(arena, device, head_size);
  device.ForEachRow(
      op.input.rows, device.Divide(op.input).rows_each(), [&](int64_t token, int worker) {
        for (int64_t col = 0; col < op.input.cols; col += head_size) {
          Floats head(op.input, token, col);
          if (op.norm_weight.present()) {
            device.kernels.rms_norm(norm, head, {}, heads.Values(worker));
            head = heads.Values(worker);
          }
          device.kernels.rotate(head_size, AnglesOf(op, token), 1, head, {op.output, token, col});
        }
      });
}

int64_t WorkspaceBytes(const Device& device, const RopeBackwardOp& op) {
  return BytesFor<Heads>(device, op.head_size()) +
         BytesFor<NormGradient>(op.d_norm_weight, op.input.rows);
}

void Run(const Device& device, const RopeBackwardOp& op, Workspace workspace) {
  CheckIndices(RopeBackwardOp::kName, "positions", op.positions, op.table.rows);
  const int64_t head_size = op.head_size();
  const Norm norm = MakeNorm(op.norm_weight, op.norm);
  Arena arena(workspace);
  const Heads heads(arena, device, head_size);
  const NormGradient gradient(arena, op.d_norm_weight, op.input.rows);
  gradient.ForEachRow(device, [&](int64_t token, int worker, float* d_weight) {
    for (int64_t col = 0; col < op.input.cols; col += head_size) {
      const Floats d_input(op.d_input, token, col);
      const Floats d_head = op.norm_weight.present() ? heads.Values(worker) : d_input;
      device.kernels.rotate(head_size, AnglesOf(op, token), -1, {op.d_output, token, col}, d_head);
      if (op.norm_weight.present()) {
        device.kernels.rms_norm_backward(norm, {op.input, token, col}, d_head, d_input, false,
                                         d_weight);
      }
    }
  });
}

}  // namespace lapidary::cpu
