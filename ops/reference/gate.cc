#include <cmath>
#include <numbers>

#include "ops/reference/ops.h"

namespace lapidary::reference {
namespace {

struct ValueAndSlope {
  double value;
  double slope;
};

ValueAndSlope Activate(Activation activation, double x) {
  if (activation == Activation::kIdentity) return {.value = x, .slope = 1};
  if (activation != Activation::kGeluTanh) {
    const double sigmoid = 1 / (1 + std::exp(-x));
    if (activation == Activation::kSigmoid)
      return {.value = sigmoid, .slope = sigmoid / (1 + std::exp(x))};
    return {.value = x * sigmoid, .slope = sigmoid + x * sigmoid * (1 - sigmoid)};
  }
  constexpr double kCubic = 0.044715;
  const double factor = std::sqrt(2 / std::numbers::pi);
  const double t = std::tanh(factor * (x + kCubic * x * x * x));
  const double t_slope = (1 - t * t) * factor * (1 + 3 * kCubic * x * x);
  return {.value = x * (1 + t) / 2, .slope = (1 + t + x * t_slope) / 2};
}

}  // namespace

void Execute(const GateOp& op) {
  ForEachElement([&](double gate, double up,
                     double& output) { output = Activate(op.activation, gate).value * up; },
                 op.gate, op.up, op.output);
}

void Execute(const GateBackwardOp& op) {
  ForEachElement(
      [&](double gate, double up, double d_output, double& d_gate, double& d_up) {
        const ValueAndSlope f = Activate(op.activation, gate);
        d_gate = d_output * up * f.slope;
        d_up = d_output * f.value;
      },
      op.gate, op.up, op.d_output, op.d_gate, op.d_up);
  if (!op.output.present()) return;
  Execute(GateOp{.gate = op.gate, .up = op.up, .output = op.output, .activation = op.activation});
}

}  // namespace lapidary::reference
