#include "ops/reference/eigen.h"
#include "ops/reference/ops.h"

namespace lapidary::reference {

void Execute(const DistillationOp& op) {
  const auto capped = [](const Vector& logits, double cap) -> Vector {
    return cap > 0 ? Vector(cap * (logits / cap).tanh()) : logits;
  };
  const auto log_softmax = [](const Vector& z) -> Vector { return z - LogSumExp(z); };
  const int64_t shared = op.teacher_logits.cols;
  const double weight = op.teacher_weight;
  const double temperature = op.temperature;
  for (int64_t row = 0; row < op.logits.rows; ++row) {
    const int64_t target =
        IndexAt(op.targets, row, op.logits.cols, DistillationOp::kName, "targets");
    const Vector logits = Row(op.logits, row);
    const Vector taught = Row(op.teacher_logits, row);
    const Vector z = capped(logits, op.softcap);
    const Vector log_p = log_softmax(z);
    const Vector log_p_t = log_softmax(z / temperature);
    const Vector log_q = log_softmax(capped(taught, op.teacher_softcap) / temperature);

    const double divergence = (log_q.exp() * (log_q - log_p_t.head(shared))).sum();
    const bool agree =
        (logits.head(shared) == logits.maxCoeff() && taught == taught.maxCoeff()).any();
    Row(op.results, DistillationOp::kLoss)[row] =
        (weight - 1) * log_p[target] + weight * temperature * temperature * divergence;
    Row(op.results, DistillationOp::kCrossEntropy)[row] = -log_p[target];
    Row(op.results, DistillationOp::kDivergence)[row] = divergence;
    Row(op.results, DistillationOp::kAgreement)[row] = agree ? 1 : 0;
    if (!op.d_logits.present()) continue;

    Vector d_z = (1 - weight) * log_p.exp() + weight * temperature * log_p_t.exp();
    d_z[target] -= 1 - weight;
    d_z.head(shared) -= weight * temperature * log_q.exp();
    if (op.softcap > 0) d_z *= 1 - (z / op.softcap).square();
    Row(op.d_logits, row) = op.gradient_scale * d_z;
  }
}

}  // namespace lapidary::reference
