#include "ops/cpu/ops.h"

namespace lapidary::cpu {
namespace {

// A row of exponentials for each worker. An fp32 d_logits holds them itself.
struct Exponentials : PerWorker {
  Exponentials(Arena& arena, const Device& device, const CrossEntropyOp& op)
      : PerWorker(arena, device,
                  op.logits.dtype == DType::kBF16 ? op.logits.cols * SizeOf(DType::kF32) : 0) {}
};

}  // namespace

int64_t WorkspaceBytes(const Device& device, const CrossEntropyOp& op) {
  return BytesFor<Exponentials>(device, op);
}

void Run(const Device& device, const CrossEntropyOp& op, Workspace workspace) {
  const int64_t vocabulary = op.logits.cols;
  CheckIndices(CrossEntropyOp::kName, "targets", op.targets, vocabulary);
  Arena arena(workspace);
  const Exponentials exponentials(arena, device, op);
  device.ForEachRow(
      op.logits.rows, device.Divide(op.logits).rows_each(), [&](int64_t row, int worker) {
        const Floats d_logits(op.d_logits, row);
        op.losses.Row<float>(0)[row] = device.kernels.cross_entropy(
            vocabulary, {op.logits, row}, op.targets.Row<int32_t>(0)[row],
            static_cast<float>(op.softcap), static_cast<float>(op.gradient_scale),
            d_logits.bf16 ? exponentials.Values(worker) : d_logits.AsFloat(), d_logits);
      });
}

}  // namespace lapidary::cpu
