#include <cmath>

#include "ops/cpu/ops.h"

namespace lapidary::cpu {

void Run(const Device& device, const SoftmaxSliceOp& op, Workspace /*workspace*/) {
  const Kernels& kernels = device.kernels;
  device.ForEachRow(
      op.logits.rows, device.Divide(op.logits).rows_each(), [&](int64_t row, int /*worker*/) {
        const Floats logits(op.logits, row);
        const int64_t target = op.targets.Row<int32_t>(0)[row] - op.first_entry;
        const bool has_target = target >= 0 && target < op.logits.cols;
        if (has_target) op.target_logits.Row<float>(0)[row] = logits.Get(target);

        float& largest = op.largest.Row<float>(0)[row];
        float& total = op.total.Row<float>(0)[row];
        const float before = largest;
        const double sum = kernels.exponentiate(op.logits.cols, logits,
                                                static_cast<float>(op.softcap), largest, logits);
        if (has_target) logits.Set(target, 0);
        const float rescale = std::exp(before - largest);
        total = static_cast<float>(total * rescale + sum);
        if (rescale != 1)
          kernels.scale_add(op.sums.cols, rescale, {op.sums, row}, {}, {op.sums, row});
      });
}

void Run(const Device& device, const SlicedLossOp& op, Workspace /*workspace*/) {
  device.ForEachRow(
      op.sums.rows, device.Divide(op.sums).rows_each(), [&](int64_t row, int /*worker*/) {
        const auto [z, slope] = device.kernels.cap_logit(op.target_logits.Row<float>(0)[row],
                                                         static_cast<float>(op.softcap));
        const double total = op.total.Row<float>(0)[row];
        const double loss = std::log(total) - (z - op.largest.Row<float>(0)[row]);
        op.losses.Row<float>(0)[row] = static_cast<float>(loss);

        const double scale =
            op.gradient_scale * (op.weights.present() ? op.weights.Row<float>(0)[row] : 1);
        const auto others_share = static_cast<float>(scale / total);
        const auto target_share = static_cast<float>(scale * std::expm1(-loss) * slope);
        const Floats target_row(op.target_rows, row);
        const Floats d_input(op.d_input, row);
        for (int64_t col = 0; col < op.sums.cols; ++col) {
          d_input.Set(col, others_share * op.sums.Row<float>(row)[col] +
                               target_share * target_row.Get(col));
        }
      });
}

}  // namespace lapidary::cpu
