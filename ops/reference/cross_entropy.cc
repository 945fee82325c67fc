#include "ops/reference/eigen.h"
#include "ops/reference/ops.h"

namespace lapidary::reference {

void Execute(const CrossEntropyOp& op) {
  for (int64_t row = 0; row < op.logits.rows; ++row) {
    const int64_t target =
        IndexAt(op.targets, row, op.logits.cols, CrossEntropyOp::kName, "targets");
    Vector z = Row(op.logits, row);
    if (op.softcap > 0) z = op.softcap * (z / op.softcap).tanh();
    const double log_sum_exp = LogSumExp(z);
    Row(op.losses, 0)[row] = log_sum_exp - z[target];
    if (!op.d_logits.present()) continue;

    Vector d_z = (z - log_sum_exp).exp();
    d_z[target] -= 1;
    if (op.softcap > 0) d_z *= 1 - (z / op.softcap).square();
    if (op.weights.present()) d_z *= Row(op.weights, 0)[row];
    Row(op.d_logits, row) = op.gradient_scale * d_z;
  }
}

}  // namespace lapidary::reference
