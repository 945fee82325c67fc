// Each row meets both norms while it is in the first-level cache.

#include "ops/cpu/ops.h"
#include "ops/cpu/rms_norm.h"

namespace lapidary::cpu {
namespace {

struct JoinGradients {
  JoinGradients(Arena& arena, const JoinBackwardOp& op)
      : weight(arena, op.d_weight, op.stream.rows),
        branch_weight(arena, op.d_branch_weight, op.stream.rows) {}

  RunSums weight;
  RunSums branch_weight;
};

}  // namespace

void Run(const Device& device, const JoinOp& op, Workspace /*workspace*/) {
  const Kernels& kernels = device.kernels;
  const Norm branch_norm = MakeNorm(op.branch_weight, op.norm);
  const Norm norm = MakeNorm(op.weight, op.norm);
  device.ForEachRow(
      op.stream.rows, device.Divide(op.stream).rows_each(), [&](int64_t row, int /*worker*/) {
        const Floats stream(op.stream, row);
        if (op.branch_weight.present()) {
          kernels.rms_norm(branch_norm, {op.branch, row}, {op.residual, row}, stream);
        } else {
          kernels.scale_add(norm.width, 1, {op.branch, row}, {op.residual, row}, stream);
        }
        kernels.rms_norm(norm, stream, {}, {op.output, row});
      });
}

int64_t WorkspaceBytes(const Device& /*device*/, const JoinBackwardOp& op) {
  return BytesFor<JoinGradients>(op);
}

void Run(const Device& device, const JoinBackwardOp& op, Workspace workspace) {
  const Kernels& kernels = device.kernels;
  const Norm branch_norm = MakeNorm(op.branch_weight, op.norm);
  const Norm norm = MakeNorm(op.weight, op.norm);
  Arena arena(workspace);
  const JoinGradients gradients(arena, op);
  device.ForEachRow(op.stream.rows, RunSums::kRun, [&](int64_t row, int /*worker*/) {
    const Floats d_stream(op.d_stream, row);
    kernels.rms_norm_backward(norm, {op.stream, row}, {op.d_output, row}, d_stream, true,
                              gradients.weight.For(row));
    if (op.branch_weight.present()) {
      kernels.rms_norm_backward(branch_norm, {op.branch, row}, d_stream, {op.d_branch, row}, false,
                                gradients.branch_weight.For(row));
    } else {
      kernels.convert(norm.width, d_stream, {op.d_branch, row});
    }
  });
  gradients.weight.Finish(device);
  gradients.branch_weight.Finish(device);
}

}  // namespace lapidary::cpu
