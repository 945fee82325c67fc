#pragma once

#include "ops/backend.h"
#include "ops/cuda/device.h"

// Each op's launcher, in the file named like its contract. It queues work on the device's stream,
// and neither waits nor reads an operand on the host. So indices and offsets are not checked here,
// but where batches are made.
namespace lapidary::cuda {

void Run(const Device& device, const FillOp& op, Workspace workspace);
void Run(const Device& device, const ConvertOp& op, Workspace workspace);
void Run(const Device& device, const CompressOp& op, Workspace workspace);
void Run(const Device& device, const DecompressOp& op, Workspace workspace);
void Run(const Device& device, const AddOp& op, Workspace workspace);
void Run(const Device& device, const SumOp& op, Workspace workspace);
void Run(const Device& device, const NormalizeOp& op, Workspace workspace);
void Run(const Device& device, const DropoutOp& op, Workspace workspace);
void Run(const Device& device, const MatmulOp& op, Workspace workspace);
void Run(const Device& device, const GatherOp& op, Workspace workspace);
void Run(const Device& device, const GatherBackwardOp& op, Workspace workspace);
void Run(const Device& device, const ScatterOp& op, Workspace workspace);
void Run(const Device& device, const RmsNormOp& op, Workspace workspace);
void Run(const Device& device, const RmsNormBackwardOp& op, Workspace workspace);
void Run(const Device& device, const RopeOp& op, Workspace workspace);
void Run(const Device& device, const RopeBackwardOp& op, Workspace workspace);
void Run(const Device& device, const GateOp& op, Workspace workspace);
void Run(const Device& device, const GateBackwardOp& op, Workspace workspace);
void Run(const Device& device, const AttentionOp& op, Workspace workspace);
void Run(const Device& device, const AttentionBackwardOp& op, Workspace workspace);
void Run(const Device& device, const PagedAttentionOp& op, Workspace workspace);
void Run(const Device& device, const CrossEntropyOp& op, Workspace workspace);
void Run(const Device& device, const SoftmaxSliceOp& op, Workspace workspace);
void Run(const Device& device, const SlicedLossOp& op, Workspace workspace);
void Run(const Device& device, const AdamWOp& op, Workspace workspace);
void Run(const Device& device, const SgdOp& op, Workspace workspace);
void Run(const Device& device, const MomentumOp& op, Workspace workspace);
void Run(const Device& device, const CountUpdateOp& op, Workspace workspace);

// For a table of a block type.
void GatherBlocks(const Device& device, const GatherOp& op);
void ScatterBlocks(const Device& device, const ScatterOp& op);

// These need no GPU, so a GPU's memory plan can be made anywhere.
template <typename Op>
int64_t WorkspaceBytes(const Op& /*op*/) {
  return 0;
}
int64_t WorkspaceBytes(const SumOp& op);
int64_t WorkspaceBytes(const MatmulOp& op);
int64_t WorkspaceBytes(const GatherBackwardOp& op);
int64_t WorkspaceBytes(const RmsNormBackwardOp& op);
int64_t WorkspaceBytes(const RopeBackwardOp& op);
int64_t WorkspaceBytes(const AttentionBackwardOp& op);
int64_t WorkspaceBytes(const PagedAttentionOp& op);

}  // namespace lapidary::cuda
