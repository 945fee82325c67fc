#include <algorithm>
#include <cmath>

#include "ops/cpu/ops.h"

namespace lapidary::cpu {
namespace {

double& Scalar(const Matrix& matrix) { return *matrix.Row<double>(0); }

double ClipFactor(const UpdateSettings& settings, double squared_norm) {
  if (settings.max_norm == 0) return 1;
  return std::min(1.0, settings.max_norm / (std::sqrt(squared_norm) + 1e-6));
}

float Decay(const UpdateSettings& settings) {
  return static_cast<float>(settings.learning_rate * settings.weight_decay);
}

}  // namespace

void Run(const Device& device, const AdamWOp& op, Workspace /*workspace*/) {
  if (!std::isfinite(Scalar(op.squared_norm))) return;
  const double t = Scalar(op.update_count) + 1;
  const AdamWFactors factors = {
      .clip = static_cast<float>(ClipFactor(op.settings, Scalar(op.squared_norm))),
      .decay = Decay(op.settings),
      .beta1 = static_cast<float>(op.beta1),
      .one_minus_beta1 = static_cast<float>(1 - op.beta1),
      .beta2 = static_cast<float>(op.beta2),
      .one_minus_beta2 = static_cast<float>(1 - op.beta2),
      .step_size = static_cast<float>(op.settings.learning_rate / (1 - std::pow(op.beta1, t))),
      .variance_scale = static_cast<float>(1 / (1 - std::pow(op.beta2, t))),
      .epsilon = static_cast<float>(op.epsilon)};
  device.ForEachSegment(op.gradient, [&](Segment at) {
    device.kernels.adamw(at.count, factors, at.In(op.gradient).AsFloat(),
                         at.In(op.master).AsFloat(), at.In(op.mean).AsFloat(),
                         at.In(op.variance).AsFloat(), at.In(op.rounded));
  });
}

void Run(const Device& device, const SgdOp& op, Workspace /*workspace*/) {
  if (!std::isfinite(Scalar(op.squared_norm))) return;
  const auto step_size = static_cast<float>(op.settings.learning_rate *
                                            ClipFactor(op.settings, Scalar(op.squared_norm)));
  device.ForEachSegment(op.gradient, [&](Segment at) {
    device.kernels.sgd(at.count, Decay(op.settings), step_size, at.In(op.gradient).AsFloat(),
                       at.In(op.master).AsFloat(), at.In(op.rounded));
  });
}

void Run(const Device& device, const MomentumOp& op, Workspace /*workspace*/) {
  if (!std::isfinite(Scalar(op.squared_norm))) return;
  const auto beta = static_cast<float>(op.beta);
  const auto share =
      static_cast<float>((1 - op.beta) * ClipFactor(op.settings, Scalar(op.squared_norm)));
  device.ForEachSegment(op.gradient, [&](Segment at) {
    const Floats gradient = at.In(op.gradient);
    const Floats momentum = at.In(op.momentum);
    device.kernels.scale_add(at.count, share, gradient, {}, gradient);
    device.kernels.scale_add(at.count, beta, momentum, gradient, momentum);
    device.kernels.scale_add(at.count, beta, momentum, gradient, gradient);
  });
}

void Run(const Device& /*device*/, const CountUpdateOp& op, Workspace /*workspace*/) {
  if (std::isfinite(Scalar(op.squared_norm))) Scalar(op.update_count) += 1;
}

}  // namespace lapidary::cpu
