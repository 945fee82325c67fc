#pragma once

#include <memory>

#include "ops/backend.h"
#include "ops/cpu/device.h"

// Every op on the CPU, each defined in the file that is named after its contract.
namespace lapidary::cpu {

std::unique_ptr<Backend> MakeBackend(const Device& device);

void Run(const Device& device, const FillOp& op, Workspace workspace);
void Run(const Device& device, const ConvertOp& op, Workspace workspace);
void Run(const Device& device, const CompressOp& op, Workspace workspace);
void Run(const Device& device, const DecompressOp& op, Workspace workspace);
void Run(const Device& device, const ScaleOp& op, Workspace workspace);
void Run(const Device& device, const AddOp& op, Workspace workspace);
void Run(const Device& device, const SumOp& op, Workspace workspace);
void Run(const Device& device, const SumRowsOp& op, Workspace workspace);
void Run(const Device& device, const NormalizeOp& op, Workspace workspace);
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
void Run(const Device& device, const AdamWOp& op, Workspace workspace);
void Run(const Device& device, const SgdOp& op, Workspace workspace);
void Run(const Device& device, const MomentumOp& op, Workspace workspace);
void Run(const Device& device, const CountUpdateOp& op, Workspace workspace);

// Ops that are not listed below need none.
template <typename Op>
int64_t WorkspaceBytes(const Device& /*device*/, const Op& /*op*/) {
  return 0;
}
int64_t WorkspaceBytes(const Device& device, const SumOp& op);
int64_t WorkspaceBytes(const Device& device, const SumRowsOp& op);
int64_t WorkspaceBytes(const Device& device, const MatmulOp& op);
int64_t WorkspaceBytes(const Device& device, const GatherBackwardOp& op);
int64_t WorkspaceBytes(const Device& device, const RmsNormBackwardOp& op);
int64_t WorkspaceBytes(const Device& device, const JoinBackwardOp& op);
int64_t WorkspaceBytes(const Device& device, const RopeOp& op);
int64_t WorkspaceBytes(const Device& device, const RopeBackwardOp& op);
int64_t WorkspaceBytes(const Device& device, const AttentionOp& op);
int64_t WorkspaceBytes(const Device& device, const AttentionBackwardOp& op);
int64_t WorkspaceBytes(const Device& device, const PagedAttentionOp& op);
int64_t WorkspaceBytes(const Device& device, const ConvolutionOp& op);
int64_t WorkspaceBytes(const Device& device, const ConvolutionBackwardOp& op);
int64_t WorkspaceBytes(const Device& device, const DeltaRuleOp& op);
int64_t WorkspaceBytes(const Device& device, const DeltaRuleBackwardOp& op);
int64_t WorkspaceBytes(const Device& device, const CrossEntropyOp& op);

}  // namespace lapidary::cpu
