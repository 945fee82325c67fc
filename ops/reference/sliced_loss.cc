#include <algorithm>
#include <cmath>

#include "ops/reference/eigen.h"
#include "ops/reference/ops.h"

namespace lapidary::reference {
namespace {

double Cap(double logit, double softcap) {
  return softcap > 0 ? softcap * std::tanh(logit / softcap) : logit;
}

double Slope(double z, double softcap) { return softcap > 0 ? 1 - std::pow(z / softcap, 2) : 1; }

}  // namespace

void Execute(const SoftmaxSliceOp& op) {
  for (int64_t row = 0; row < op.logits.rows; ++row) {
    auto logits = Row(op.logits, row);
    double& largest = Row(op.largest, 0)[row];
    double& total = Row(op.total, 0)[row];
    const double raised = std::max(largest, Cap(logits.maxCoeff(), op.softcap));
    total *= std::exp(largest - raised);
    Row(op.sums, row) *= std::exp(largest - raised);
    largest = raised;
    for (int64_t entry = 0; entry < logits.size(); ++entry) {
      const double z = Cap(logits[entry], op.softcap);
      const bool is_target = op.first_entry + entry == op.targets.Row<int32_t>(0)[row];
      if (is_target) Row(op.target_logits, 0)[row] = logits[entry];
      total += std::exp(z - largest);
      logits[entry] = is_target ? 0 : std::exp(z - largest) * Slope(z, op.softcap);
    }
  }
}

void Execute(const SlicedLossOp& op) {
  for (int64_t row = 0; row < op.sums.rows; ++row) {
    const double z = Cap(Row(op.target_logits, 0)[row], op.softcap);
    const double total = Row(op.total, 0)[row];
    const double loss = std::log(total) - (z - Row(op.largest, 0)[row]);
    Row(op.losses, 0)[row] = loss;
    const double weight = op.weights.present() ? Row(op.weights, 0)[row] : 1;
    Row(op.d_input, row) = op.gradient_scale * weight *
                           (Row(op.sums, row) / total +
                            std::expm1(-loss) * Slope(z, op.softcap) * Row(op.target_rows, row));
  }
}

}  // namespace lapidary::reference
