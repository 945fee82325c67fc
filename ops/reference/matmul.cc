#include "ops/reference/eigen.h"
#include "ops/reference/ops.h"

namespace lapidary::reference {
namespace {

Dense Oriented(const Matrix& matrix, bool transpose) {
  if (transpose) return View(matrix).transpose();
  return View(matrix);
}

}  // namespace

void Execute(const MatmulOp& op) {
  if (op.batch > 1) {
    for (int64_t index = 0; index < op.batch; ++index) Execute(op.Item(index));
    return;
  }
  DenseView c = View(op.c);
  if (!op.accumulate) c.setZero();
  c.noalias() +=
      op.scale * Oriented(op.a, op.transpose_a) * Oriented(Decoded(op.b).view(), op.transpose_b);
  if (!op.bias.present()) return;
  if (op.bias.cols == 1) {
    c.array() += View(op.bias)(0, 0);
  } else {
    c.array().rowwise() += Row(op.bias, 0);
  }
}

}  // namespace lapidary::reference
