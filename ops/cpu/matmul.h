#pragma once

#include "ops/cpu/ops.h"

// The two ways to compute a MatmulOp that is not a batch.
namespace lapidary::cpu {

// With every element of a, whatever the op's sparse_error.
int64_t DenseWorkspaceBytes(const Device& device, const MatmulOp& op);
void MultiplyDensely(const Device& device, const MatmulOp& op, Workspace workspace);

// For an op with no transposes and no bias.
int64_t SparseWorkspaceBytes(const Device& device, const MatmulOp& op);
void MultiplySparsely(const Device& device, const MatmulOp& op, Workspace workspace);

}  // namespace lapidary::cpu
