#pragma once

#include "ops/attention.h"
#include "ops/cuda/device.h"

// The three families of attention kernels. In each, every gradient has one owner, so none needs
// atomics.
namespace lapidary::cuda {

// What a backward pass keeps in its workspace.
struct AttentionScratch {
  // A row of d_scores holds key j in column j % cols, which is a multiple of this.
  static constexpr int kScoreTileKeys = 64;

  Matrix deltas;  // [query_heads, queries]; fp32: each d_output[i] . output[i]
  Matrix
      d_scores;  // Optional: [query_heads * queries, cols]: dS / scale, near the keys that are seen
  Matrix partials;  // Optional: [group * keys, key's and value's columns]; fp32: each query head's
                    // sums
};

// On the tensor cores, for 16-bit operands whose rows and heads are aligned to 16 bytes, with sizes
// that fit some in head_sizes.h, and with no key_mask, mask or dropout. They run in this order.
// With d_scores, the backward pass takes five products. Without, the last makes the scores again,
// which is seven.
void RunFlashForward(const Device& device, const AttentionOp& op);
void RunDeltas(const Device& device, const AttentionBackwardOp& op, const Matrix& deltas);
void RunFlashKeyGradients(const Device& device, const AttentionBackwardOp& op,
                          const AttentionScratch& scratch);
void RunFlashQueryGradient(const Device& device, const AttentionBackwardOp& op,
                           const AttentionScratch& scratch);

// A tensor as AttentionSettings::fp8 rounds it. Either of the first two may be absent.
struct Fp8Tensor {
  static constexpr int kMaxima = 128;

  Matrix rounded;  // In the tensor's own type.
  Matrix codes;    // A byte for each element, as half as many columns of bf16.
  float* maxima;   // Room for kMaxima.
  float* unit;
};
struct Fp8Tensors {
  Fp8Tensor query;
  Fp8Tensor key;
  Fp8Tensor value;
  Fp8Tensor d_output;
};

// On fp8 tensor cores, for bf16 ops that suit the above and have heads of this size.
inline constexpr int kFp8HeadSize = 128;
void RoundToE4m3(const Device& device, const Matrix& input, const Fp8Tensor& output);
void RoundToE5m2(const Device& device, const Matrix& input, const Fp8Tensor& output);
void RunFp8Backward(const Device& device, const AttentionBackwardOp& op, const Fp8Tensors& tensors,
                    const Matrix& deltas);

// In fp32 arithmetic, for everything else.
void RunPlainForward(const Device& device, const AttentionOp& op);
void RunPlainWeights(const Device& device, const AttentionOp& op);
void RunPlainBackward(const Device& device, const AttentionBackwardOp& op, const Matrix& deltas);

}  // namespace lapidary::cuda
