#include <cmath>

#include "ops/cpu/ops.h"

namespace lapidary::cpu {

void Run(const Device& device, const DistillationOp& op, Workspace /*workspace*/) {
  CheckIndices(DistillationOp::kName, "targets", op.targets, op.logits.cols);
  const Kernels& kernels = device.kernels;
  const double hard = 1 - op.teacher_weight;
  const double soft = op.teacher_weight * op.temperature;
  device.ForEachRow(
      op.logits.rows, device.Divide(op.logits).rows_each(), [&](int64_t index, int /*worker*/) {
        TaughtRow row = {.count = op.logits.cols,
                         .teacher_count = op.teacher_logits.cols,
                         .logits = {op.logits, index},
                         .teacher_logits = {op.teacher_logits, index},
                         .softcap = static_cast<float>(op.softcap),
                         .teacher_softcap = static_cast<float>(op.teacher_softcap),
                         .coldness = static_cast<float>(1 / op.temperature)};
        const auto [totals, excess, agree] = kernels.sum_taught_row(row);
        const int32_t target = op.targets.Row<int32_t>(0)[index];
        const auto [z, slope] = kernels.cap_logit(row.logits.Get(target), row.softcap);
        const double cross_entropy = std::log(totals.plain) - (z - row.base);
        const double divergence =
            excess / totals.teacher + std::log(totals.softened / totals.teacher);
        const auto put = [&](DistillationOp::Result result, double value) {
          op.results.Row<float>(result)[index] = static_cast<float>(value);
        };
        put(DistillationOp::kLoss, hard * cross_entropy + soft * op.temperature * divergence);
        put(DistillationOp::kCrossEntropy, cross_entropy);
        put(DistillationOp::kDivergence, divergence);
        put(DistillationOp::kAgreement, agree ? 1 : 0);
        if (!op.d_logits.present()) return;

        const double scale = op.gradient_scale;
        const Floats d_logits(op.d_logits, index);
        kernels.mix_taught_row(row,
                               {.plain = scale * hard / totals.plain,
                                .softened = scale * soft / totals.softened,
                                .teacher = -scale * soft / totals.teacher},
                               d_logits);
        // At the target, p - 1 is formed before anything is rounded.
        double gap = std::exp((z - row.base) / op.temperature) / totals.softened;
        if (target < row.teacher_count) {
          const float t = kernels.cap_logit(row.teacher_logits.Get(target), row.teacher_softcap).z;
          gap -= std::exp((t - row.teacher_base) / op.temperature) / totals.teacher;
        }
        d_logits.Set(target, static_cast<float>(scale * slope *
                                                (hard * std::expm1(-cross_entropy) + soft * gap)));
      });
}

}  // namespace lapidary::cpu
