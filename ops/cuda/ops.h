#pragma once

#include "ops/backend.h"
#include "ops/cuda/device.h"

// Each op's launcher, in the file named like its contract. It queues work on the device's stream,
// and neither waits nor reads an operand on the host. So indices and offsets are not checked here,
// but where batches are made.
namespace lapidary::cuda {

void Run(const Device& device, const FillOp& op, Workspace workspace);
void Run(const Device& device, const ConvertOp& op, Workspace workspace);
void Run(const Device& device, const ScaleOp& op, Workspace workspace);
void Run(const Device& device, const AddOp& op, Workspace workspace);
void Run(const Device& device, const SumRowsOp& op, Workspace workspace);
void Run(const Device& device, const DropoutOp& op, Workspace workspace);
void Run(const Device& device, const MatmulOp& op, Workspace workspace);
void Run(const Device& device, const GatherOp& op, Workspace workspace);
void Run(const Device& device, const GatherBackwardOp& op, Workspace workspace);
void Run(const Device& device, const ScatterOp& op, Workspace workspace);
void Run(const Device& device, const RmsNormOp& op, Workspace workspace);
void Run(const Device& device, const RmsNormBackwardOp& op, Workspace workspace);
void Run(const Device& device, const JoinOp& op, Workspace workspace);
void Run(const Device& device, const JoinBackwardOp& op, Workspace workspace);
void Run(const Device& device, const RopeOp& op, Workspace workspace);
void Run(const Device& device, const RopeBackwardOp& op, Workspace workspace);
void Run(const Device& device, const GateOp& op, Workspace workspace);
void Run(const Device& device, const GateBackwardOp& op, Workspace workspace);
void Run(const Device& device, const AttentionOp& op, Workspace workspace);
void Run(const Device& device, const AttentionBackwardOp& op, Workspace workspace);
void Run(const Device& device, const PagedAttentionOp& op, Workspace workspace);
void Run(const Device& device, const ConvolutionOp& op, Workspace workspace);
void Run(const Device& device, const ConvolutionBackwardOp& op, Workspace workspace);
void Run(const Device& device, const DeltaRuleOp& op, Workspace workspace);
void Run(const Device& device, const DeltaRuleBackwardOp& op, Workspace workspace);
void Run(const Device& device, const CrossEntropyOp& op, Workspace workspace);
void Run(const Device& device, const SoftmaxSliceOp& op, Workspace workspace);
void Run(const Device& device, const SlicedLossOp& op, Workspace workspace);
void Run(const Device& device, const DistillationOp& op, Workspace workspace);
void Run(const Device& device, const CountUpdateOp& op, Workspace workspace);

// The optimizers' ops, of which any number share a launch. The workspace has TableBytes for them,
// and then each op's own, in multiples of Arena::kAlignment.
void RunTogether(const Device& device, std::span<const CompressOp> ops, Workspace workspace);
void RunTogether(const Device& device, std::span<const DecompressOp> ops, Workspace workspace);
void RunTogether(const Device& device, std::span<const SumOp> ops, Workspace workspace);
void RunTogether(const Device& device, std::span<const NormalizeOp> ops, Workspace workspace);
void RunTogether(const Device& device, std::span<const AdamWOp> ops, Workspace workspace);
void RunTogether(const Device& device, std::span<const SgdOp> ops, Workspace workspace);
void RunTogether(const Device& device, std::span<const MomentumOp> ops, Workspace workspace);

template <typename Op>
concept RunsTogether = requires(const Device& device, std::span<const Op> ops) {
  RunTogether(device, ops, Workspace());
};
template <RunsTogether Op>
void Run(const Device& device, const Op& op, Workspace workspace) {
  RunTogether(device, std::span<const Op>(&op, 1), workspace);
}

// For a table of a block type.
void GatherBlocks(const Device& device, const GatherOp& op);
void ScatterBlocks(const Device& device, const ScatterOp& op);

// These need no GPU, so a GPU's memory plan can be made anywhere.
template <typename Op>
int64_t WorkspaceBytes(const Op& /*op*/) {
  return 0;
}
int64_t WorkspaceBytes(const SumOp& op);
int64_t WorkspaceBytes(const SumRowsOp& op);
int64_t WorkspaceBytes(const MatmulOp& op);
int64_t WorkspaceBytes(const GatherBackwardOp& op);
int64_t WorkspaceBytes(const RmsNormBackwardOp& op);
int64_t WorkspaceBytes(const JoinBackwardOp& op);
int64_t WorkspaceBytes(const RopeBackwardOp& op);
int64_t WorkspaceBytes(const AttentionOp& op);
int64_t WorkspaceBytes(const AttentionBackwardOp& op);
int64_t WorkspaceBytes(const PagedAttentionOp& op);
int64_t WorkspaceBytes(const ConvolutionBackwardOp& op);
int64_t WorkspaceBytes(const DeltaRuleOp& op);
int64_t WorkspaceBytes(const DeltaRuleBackwardOp& op);

}  // namespace lapidary::cuda
