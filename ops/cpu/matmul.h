#pragma once

#include "ops/cpu/ops.h"

namespace lapidary::cpu {

// A MatmulOp with every element of a, whatever its sparse_error.
int64_t DenseWorkspaceBytes(const Device& device, const MatmulOp& op);
void MultiplyDensely(const Device& device, const MatmulOp& op, Workspace workspace);

}  // namespace lapidary::cpu
