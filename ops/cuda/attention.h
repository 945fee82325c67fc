#pragma once

#include "ops/attention.h"
#include "ops/cuda/device.h"

// The two families of attention kernels. Backward is two kernels in either, so that each gradient
// has one owner and needs no atomics. The first owns queries, and also leaves in `deltas`
// [query_heads, queries] each d_output[i] . output[i] for the second, which owns keys.
namespace lapidary::cuda {

// On the tensor cores, for 16-bit operands whose rows are aligned to 16 bytes, with sizes that
// head_sizes.h lists, and with no key_mask, mask or dropout.
void RunFlashForward(const Device& device, const AttentionOp& op);
void RunFlashQueryGradient(const Device& device, const AttentionBackwardOp& op,
                           const Matrix& deltas);
void RunFlashKeyGradients(const Device& device, const AttentionBackwardOp& op,
                          const Matrix& deltas);

// In fp32 arithmetic, for everything else.
void RunPlainForward(const Device& device, const AttentionOp& op);
void RunPlainWeights(const Device& device, const AttentionOp& op);
void RunPlainBackward(const Device& device, const AttentionBackwardOp& op, const Matrix& deltas);

}  // namespace lapidary::cuda
