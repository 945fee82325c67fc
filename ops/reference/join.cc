#include "ops/reference/ops.h"

namespace lapidary::reference {

void Execute(const JoinOp& op) {
  if (op.branch_weight.present()) {
    Execute(op.OfBranch());
  } else {
    Execute(AddOp{.input = op.branch, .residual = op.residual, .output = op.stream});
  }
  Execute(op.OfStream());
}

void Execute(const JoinBackwardOp& op) {
  Execute(op.OfStream());
  if (op.branch_weight.present()) {
    Execute(op.OfBranch());
  } else {
    Execute(ConvertOp{.input = op.d_stream, .output = op.d_branch});
  }
}

}  // namespace lapidary::reference
