#include "ops/reference/ops.h"

namespace lapidary::reference {

void Execute(const DropoutOp& op) {
  for (int64_t row = 0; row < op.input.rows; ++row) {
    const DropoutRow random(op.key, op.examples.Row<int32_t>(0)[row],
                            op.positions.Row<int32_t>(0)[row]);
    for (uint32_t col = 0; col < op.input.cols; ++col) {
      const bool kept = random.Bits(col) >= op.threshold();
      const double value = kept ? op.input.Row<double>(row)[col] / (1 - op.rate) : 0;
      double& output = op.output.Row<double>(row)[col];
      output = op.accumulate ? output + value : value;
    }
  }
}

}  // namespace lapidary::reference
