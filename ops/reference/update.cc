#include <algorithm>
#include <cmath>

#include "ops/reference/ops.h"

namespace lapidary::reference {
namespace {

double& Scalar(const Matrix& matrix) { return *matrix.Row<double>(0); }

double ClipFactor(double squared_norm, const UpdateSettings& settings) {
  if (settings.max_norm == 0) return 1;
  return std::min(1.0, settings.max_norm / (std::sqrt(squared_norm) + 1e-6));
}

double Stepped(double master, double direction, const UpdateSettings& settings) {
  return master * (1 - settings.learning_rate * settings.weight_decay) -
         settings.learning_rate * direction;
}

}  // namespace

void Execute(const AdamWOp& op) {
  if (!std::isfinite(Scalar(op.squared_norm))) return;
  const double clip = ClipFactor(Scalar(op.squared_norm), op.settings);
  const double t = Scalar(op.update_count) + 1;
  const double mean_correction = 1 - std::pow(op.beta1, t);
  const double variance_correction = 1 - std::pow(op.beta2, t);
  ForEachElement(
      [&](double gradient, double& master, double& mean, double& variance) {
        const double g = gradient * clip;
        mean = op.beta1 * mean + (1 - op.beta1) * g;
        variance = op.beta2 * variance + (1 - op.beta2) * g * g;
        const double direction =
            (mean / mean_correction) / (std::sqrt(variance / variance_correction) + op.epsilon);
        master = Stepped(master, direction, op.settings);
      },
      op.gradient, op.master, op.mean, op.variance);
  if (op.rounded.present()) Execute(ConvertOp{.input = op.master, .output = op.rounded});
}

void Execute(const SgdOp& op) {
  if (!std::isfinite(Scalar(op.squared_norm))) return;
  const double clip = ClipFactor(Scalar(op.squared_norm), op.settings);
  ForEachElement([&](double gradient,
                     double& master) { master = Stepped(master, gradient * clip, op.settings); },
                 op.gradient, op.master);
  if (op.rounded.present()) Execute(ConvertOp{.input = op.master, .output = op.rounded});
}

void Execute(const MomentumOp& op) {
  if (!std::isfinite(Scalar(op.squared_norm))) return;
  const double clip = ClipFactor(Scalar(op.squared_norm), op.settings);
  ForEachElement(
      [&](double& gradient, double& momentum) {
        momentum = op.beta * momentum + (1 - op.beta) * clip * gradient;
        gradient = op.beta * momentum + (1 - op.beta) * clip * gradient;
      },
      op.gradient, op.momentum);
}

void Execute(const CountUpdateOp& op) {
  if (std::isfinite(Scalar(op.squared_norm))) Scalar(op.update_count) += 1;
}

}  // namespace lapidary::reference
