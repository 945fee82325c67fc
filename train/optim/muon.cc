#include "train/optim/muon.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <map>
#include <utility>
#include <vector>

namespace lapidary {
namespace {

// One Newton-Schulz step, which takes each singular value s to a s + b s^3 + c s^5:
//   G = x x^T,  output = a x + (b G + c G^2) x
// or the transpose of all that if x is tall, so that G has the shorter side. Both are stacks of
// `batch`.
void Iterate(Context& context, int64_t batch, const Matrix& x, const Matrix& output) {
  // Steep at 0, so that five steps take any value from 0.002 to 1 to between 0.68 and 1.21.
  constexpr double kA = 3.4445;
  constexpr double kB = -4.7750;
  constexpr double kC = 2.0315;
  const Arena::Scope scope(context.arena());
  const bool tall = x.rows / batch > x.cols;
  const int64_t side = std::min(x.rows / batch, x.cols);
  const Matrix gram = context.Allocate(x.dtype, batch * side, side);
  const Matrix factor = context.AllocateLike(gram);
  context.Run(MatmulOp{
      .a = x, .b = x, .c = gram, .transpose_a = tall, .transpose_b = !tall, .batch = batch});
  context.Run(ConvertOp{.input = gram, .output = factor, .scale = kB});
  context.Run(
      MatmulOp{.a = gram, .b = gram, .c = factor, .accumulate = true, .scale = kC, .batch = batch});
  context.Run(ConvertOp{.input = x, .output = output, .scale = kA});
  context.Run(MatmulOp{.a = tall ? x : factor,
                       .b = tall ? factor : x,
                       .c = output,
                       .accumulate = true,
                       .batch = batch});
}

// The matrices have one shape. Stacked, they share each op, which is too small for one alone.
void UpdateTogether(Context& context, std::span<const MuonOperands> matrices) {
  constexpr int kSteps = 5;
  const Arena::Scope scope(context.arena());
  const int64_t batch = std::ssize(matrices);
  const Matrix& first = matrices[0].step.gradient;
  const auto item = [&](const Matrix& stack, int64_t index) {
    return stack.Rows(index * first.rows, first.rows);
  };
  const Matrix squares = context.Allocate(DType::kF64, batch, 1);
  Matrix x = context.Allocate(context.dtype(), batch * first.rows, first.cols);
  Matrix next = context.AllocateLike(x);
  const Matrix directions = batch == 1 ? first : context.Allocate(first.dtype, x.rows, x.cols);
  // Runs make(index) for every matrix.
  const auto run_each = [&](const std::function<AnyOp(int64_t)>& make) {
    std::vector<AnyOp> ops;
    ops.reserve(batch);
    for (int64_t index = 0; index < batch; ++index) ops.push_back(make(index));
    context.RunTogether(ops);
  };

  run_each([&](int64_t index) {
    const auto& [step, momentum] = matrices[index];
    return MomentumOp{.gradient = step.gradient,
                      .squared_norm = step.squared_norm,
                      .momentum = momentum,
                      .settings = step.settings};
  });
  context.Run(FillOp{.output = squares});
  run_each([&](int64_t index) {
    return SumOp{
        .input = matrices[index].step.gradient, .total = squares.Rows(index, 1), .squares = true};
  });
  run_each([&](int64_t index) {
    return NormalizeOp{.input = matrices[index].step.gradient,
                       .sum_of_squares = squares.Rows(index, 1),
                       .output = item(x, index)};
  });
  for (int step = 1; step <= kSteps; ++step) {
    Iterate(context, batch, x, step == kSteps ? directions : next);
    std::swap(x, next);
  }

  // An orthogonal matrix's elements have an RMS of 1 / sqrt(its longer side), and AdamW's steps
  // about 0.2.
  const double gain = 0.2 * std::sqrt(std::max(first.rows, first.cols));
  run_each([&](int64_t index) {
    SgdOp step = matrices[index].step;
    step.gradient = item(directions, index);
    step.settings = {.learning_rate = step.settings.learning_rate * gain,
                     .weight_decay = step.settings.weight_decay / gain};
    return step;
  });
}

}  // namespace

void UpdateWithMuon(Context& context, std::span<const MuonOperands> matrices) {
  const int64_t stack_elements = context.traits().update_elements;
  std::map<std::pair<int64_t, int64_t>, std::vector<MuonOperands>> by_shape;
  for (const MuonOperands& matrix : matrices)
    by_shape[{matrix.momentum.rows, matrix.momentum.cols}].push_back(matrix);
  for (const auto& [shape, alike] : by_shape) {
    // A power of two, which threads share evenly.
    const size_t most =
        std::bit_floor(std::max<uint64_t>(1, stack_elements / (shape.first * shape.second)));
    for (size_t first = 0; first < alike.size(); first += most)
      UpdateTogether(context,
                     std::span(alike).subspan(first, std::min(most, alike.size() - first)));
  }
}

}  // namespace lapidary
