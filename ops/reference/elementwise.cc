#include <algorithm>
#include <cmath>

#include "ops/reference/ops.h"

namespace lapidary::reference {

void Execute(const FillOp& op) {
  ForEachElement([&](double& output) { output = op.value; }, op.output);
}

void Execute(const ConvertOp& op) {
  ForEachElement([&](double input, double& output) { output = op.scale * input; }, op.input,
                 op.output);
}

void Execute(const ScaleOp& op) {
  ForEachElement(
      [&](double factor) {
        Execute(ConvertOp{.input = op.input, .output = op.output, .scale = factor});
      },
      op.factor);
}

void Execute(const AddOp& op) {
  ForEachElement([](double input, double residual, double& output) { output = residual + input; },
                 op.input, op.residual, op.output);
}

void Execute(const SumOp& op) {
  double sum = 0;
  ForEachElement([&](double input) { sum += op.squares ? input * input : input; }, op.input);
  *op.total.Row<double>(0) += sum;
}

void Execute(const SumRowsOp& op) {
  for (int64_t row = 0; row < op.input.rows; ++row) {
    ForEachElement([](double input, double& total) { total += input; }, op.input.Rows(row, 1),
                   op.total);
  }
}

void Execute(const NormalizeOp& op) {
  const double norm =
      std::max(std::sqrt(*op.sum_of_squares.Row<double>(0)), NormalizeOp::kLeastNorm);
  ForEachElement([&](double input, double& output) { output = input / norm; }, op.input, op.output);
}

}  // namespace lapidary::reference
