#include "train/optim/muon.h"

#include <algorithm>
#include <cmath>

namespace lapidary {
namespace {

// One Newton-Schulz step, which takes each singular value s to a s + b s^3 + c s^5:
//   G = x x^T,  output = a x + (b G + c G^2) x
// or the transpose of all that if x is tall, so that G has the shorter side.
void Iterate(Context& context, const Matrix& x, const Matrix& output) {
  // Steep at 0, so that five steps take any value from 0.002 to 1 to between 0.68 and 1.21.
  constexpr double kA = 3.4445;
  constexpr double kB = -4.7750;
  constexpr double kC = 2.0315;
  const Arena::Scope scope(context.arena());
  const bool tall = x.rows > x.cols;
  const int64_t side = std::min(x.rows, x.cols);
  const Matrix gram = context.Allocate(x.dtype, side, side);
  const Matrix scaled = context.AllocateLike(gram);
  const Matrix factor = context.AllocateLike(gram);
  context.Run(MatmulOp{.a = x, .b = x, .c = gram, .transpose_a = tall, .transpose_b = !tall});
  context.Run(ConvertOp{.input = gram, .output = scaled, .scale = kC});
  context.Run(ConvertOp{.input = gram, .output = factor, .scale = kB});
  context.Run(MatmulOp{.a = scaled, .b = gram, .c = factor, .accumulate = true});
  context.Run(ConvertOp{.input = x, .output = output, .scale = kA});
  context.Run(
      MatmulOp{.a = tall ? x : factor, .b = tall ? factor : x, .c = output, .accumulate = true});
}

// In place, by way of the context's compute type.
void Orthogonalize(Context& context, const Matrix& matrix) {
  constexpr int kSteps = 5;
  const Arena::Scope scope(context.arena());
  const Matrix squares = context.Allocate(DType::kF64, 1, 1);
  Matrix x = context.Allocate(context.dtype(), matrix.rows, matrix.cols);
  Matrix next = context.AllocateLike(x);
  context.Run(FillOp{.output = squares});
  context.Run(SumOp{.input = matrix, .total = squares, .squares = true});
  context.Run(NormalizeOp{.input = matrix, .sum_of_squares = squares, .output = x});
  for (int step = 1; step <= kSteps; ++step) {
    Iterate(context, x, step == kSteps ? matrix : next);
    std::swap(x, next);
  }
}

}  // namespace

void UpdateWithMuon(Context& context, const SgdOp& operands, const Matrix& momentum) {
  const Matrix& direction = operands.gradient;
  context.Run(MomentumOp{.gradient = direction,
                         .squared_norm = operands.squared_norm,
                         .momentum = momentum,
                         .settings = operands.settings});
  Orthogonalize(context, direction);

  // An orthogonal matrix's elements have an RMS of 1 / sqrt(its longer side), and AdamW's steps
  // about 0.2.
  const double gain = 0.2 * std::sqrt(std::max(direction.rows, direction.cols));
  SgdOp step = operands;
  step.settings = {.learning_rate = operands.settings.learning_rate * gain,
                   .weight_decay = operands.settings.weight_decay / gain};
  context.Run(step);
}

}  // namespace lapidary
