#include <cmath>
#include <limits>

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
  const Kernels& kernels = device.kernels;
  const auto softcap = static_cast<float>(op.softcap);
  device.ForEachRow(
      op.logits.rows, device.Divide(op.logits).rows_each(), [&](int64_t row, int worker) {
        const Floats logits(op.logits, row);
        const Floats d_logits(op.d_logits, row);
        const Floats terms = d_logits.bf16 ? exponentials.Values(worker) : d_logits;
        const int32_t target = op.targets.Row<int32_t>(0)[row];
        const auto [z, slope] = kernels.cap_logit(logits.Get(target), softcap);
        float largest = std::numeric_limits<float>::lowest();
        const double total = kernels.exponentiate(vocabulary, logits, softcap, largest, terms);
        const double loss = std::log(total) - (z - largest);
        op.losses.Row<float>(0)[row] = static_cast<float>(loss);
        if (!d_logits.present()) return;
        const double scale =
            op.gradient_scale * (op.weights.present() ? op.weights.Row<float>(0)[row] : 1);
        kernels.scale_add(vocabulary, static_cast<float>(scale / total), terms, {}, d_logits);
        d_logits.Set(target, static_cast<float>(std::expm1(-loss) * slope * scale));
      });
}

}  // namespace lapidary::cpu
