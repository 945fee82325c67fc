#include "ops/reference/eigen.h"
#include "ops/reference/ops.h"

namespace lapidary::reference {
namespace {

// Calls use(the row of the input, the column of the weight) for each term of a row's sum.
template <typename Op, typename Use>
void ForEachTap(const Op& op, int64_t row, const Use& use) {
  const int64_t position = IndexAt(op.positions, row, INT32_MAX, Op::kName, "positions");
  for (int64_t distance = 0; distance <= std::min({position, row, op.weight.cols - 1}); ++distance)
    use(row - distance, op.weight.cols - 1 - distance);
}

Vector TapOf(const Matrix& weight, int64_t tap) { return View(weight).col(tap).transpose(); }

template <typename Op>
Vector SumOfTaps(const Op& op, int64_t row) {
  Vector sum = Vector::Zero(op.input.cols);
  if (op.bias.present()) sum = Row(op.bias, 0);
  ForEachTap(op, row, [&](int64_t source, int64_t tap) {
    sum += TapOf(op.weight, tap) * Row(op.input, source);
  });
  return sum;
}

}  // namespace

void Execute(const ConvolutionOp& op) {
  for (int64_t row = 0; row < op.input.rows; ++row) {
    const Vector sum = SumOfTaps(op, row);
    Row(op.output, row) = op.silu ? Vector(sum / (1 + (-sum).exp())) : sum;
  }
}

void Execute(const ConvolutionBackwardOp& op) {
  View(op.d_input).setZero();
  for (int64_t row = 0; row < op.input.rows; ++row) {
    Vector d_sum = Row(op.d_output, row);
    if (op.silu) {
      const Vector sum = SumOfTaps(op, row);
      const Vector sigmoid = 1 / (1 + (-sum).exp());
      d_sum *= sigmoid + sum * sigmoid * (1 - sigmoid);
    }
    ForEachTap(op, row, [&](int64_t source, int64_t tap) {
      Row(op.d_input, source) += TapOf(op.weight, tap) * d_sum;
      if (op.d_weight.present())
        View(op.d_weight).col(tap) += (Row(op.input, source) * d_sum).matrix().transpose();
    });
  }
}

}  // namespace lapidary::reference
