#include "ops/cpu/ops.h"

namespace lapidary::cpu {

void Run(const Device& device, const DropoutOp& op, Workspace /*workspace*/) {
  const auto scale = static_cast<float>(1 / (1 - op.rate));
  const int64_t cols = op.input.cols;
  device.ForEachRow(op.input.rows, device.Divide(op.input).rows_each(),
                    [&](int64_t row, int /*worker*/) {
                      const DropoutRow random(op.key, op.examples.Row<int32_t>(0)[row],
                                              op.positions.Row<int32_t>(0)[row]);
                      const Floats output(op.output, row);
                      device.kernels.dropout(cols, random, op.threshold(), scale, {op.input, row},
                                             op.accumulate ? output : Floats(), output);
                    });
}

}  // namespace lapidary::cpu
