#include "ops/cpu/rms_norm.h"

#include "ops/cpu/ops.h"

namespace lapidary::cpu {

void Run(const Device& device, const RmsNormOp& op, Workspace /*workspace*/) {
  const Norm norm = MakeNorm(op.weight, op.norm);
  device.ForEachRow(
      op.input.rows, device.Divide(op.input).rows_each(), [&](int64_t row, int /*worker*/) {
        device.kernels.rms_norm(norm, {op.input, row}, {op.residual, row}, {op.output, row});
      });
}

int64_t WorkspaceBytes(const Device& /*device*/, const RmsNormBackwardOp& op) {
  return BytesFor<RunSums>(op.d_weight, op.input.rows);
}

void Run(const Device& device, const RmsNormBackwardOp& op, Workspace workspace) {
  const Norm norm = MakeNorm(op.weight, op.norm);
  Arena arena(workspace);
  const RunSums d_weight(arena, op.d_weight, op.input.rows);
  device.ForEachRow(op.input.rows, RunSums::kRun, [&](int64_t row, int /*worker*/) {
    device.kernels.rms_norm_backward(norm, {op.input, row}, {op.d_output, row}, {op.d_input, row},
                                     op.accumulate, d_weight.For(row));
  });
  d_weight.Finish(device);
}

}  // namespace lapidary::cpu
