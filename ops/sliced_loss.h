#pragma once

#include <array>

#include "ops/operand.h"

// CrossEntropyOp for a frozen head W [vocabulary, width], a slice of the vocabulary at a time, so
// that no row of logits ever exists whole. Only the input's gradient is wanted, which is a sum of
// W's rows weighted by the softmax, and so can be rescaled as attention's output is. With
// z = softcap tanh(logit / softcap), or the logit where there is no cap, and z' = dz/dlogit:
//   for each slice:  logits = input W[slice]^T;  SoftmaxSliceOp;  sums += logits W[slice]
//   then:            SlicedLossOp
// The target's term waits for the end, where p - 1 is formed before anything is rounded.
namespace lapidary {

// Row by row, from a finite `largest` below every z and a `total` and `sums` of zero:
//   m = max(largest, every z of the slice)
//   total = total exp(largest - m) + the sum of exp(z - m)
//   sums = sums exp(largest - m)
//   largest = m
//   logits = exp(z - m) z', but 0 for the target, whose logit goes to target_logits
struct SoftmaxSliceOp {
  static constexpr std::string_view kName = "SoftmaxSlice";

  Matrix logits;         // [rows, entries]; float
  Matrix targets;        // [1, rows]; int32, in the whole vocabulary
  Matrix largest;        // [1, rows]; wide
  Matrix total;          // [1, rows]; wide
  Matrix target_logits;  // [1, rows]; wide
  Matrix sums;           // [rows, width]; wide
  int64_t first_entry = 0;
  double softcap = 0;

  auto Operands() const {
    return std::to_array<Operand<SoftmaxSliceOp>>({
        {"logits", &SoftmaxSliceOp::logits, Access::kUpdate},
        {"targets", &SoftmaxSliceOp::targets, Access::kRead},
        {"largest", &SoftmaxSliceOp::largest, Access::kUpdate},
        {"total", &SoftmaxSliceOp::total, Access::kUpdate},
        {"target_logits", &SoftmaxSliceOp::target_logits, Access::kUpdate},
        {"sums", &SoftmaxSliceOp::sums, Access::kUpdate},
    });
  }
  void Check() const;
};

// With z and z' those of target_logits, and p = exp(z - largest) / total:
//   losses = log(total) - (z - largest)
//   d_input = gradient_scale weights (sums / total + (p - 1) z' target_rows)
struct SlicedLossOp {
  static constexpr std::string_view kName = "SlicedLoss";

  Matrix target_rows;  // [rows, width]; float: W's row for each target
  Matrix largest;      // This and the next three are as the last SoftmaxSliceOp left them.
  Matrix total;
  Matrix target_logits;
  Matrix sums;
  Matrix weights;  // Optional: [1, rows]; wide, of either sign. By default 1
  Matrix losses;   // [1, rows]; wide
  Matrix d_input;  // The shape and type of target_rows; may be target_rows
  double softcap = 0;
  double gradient_scale = 1;

  auto Operands() const {
    return std::to_array<Operand<SlicedLossOp>>({
        {"target_rows", &SlicedLossOp::target_rows, Access::kRead},
        {"largest", &SlicedLossOp::largest, Access::kRead},
        {"total", &SlicedLossOp::total, Access::kRead},
        {"target_logits", &SlicedLossOp::target_logits, Access::kRead},
        {"sums", &SlicedLossOp::sums, Access::kRead},
        {"weights", &SlicedLossOp::weights, Access::kRead},
        {"losses", &SlicedLossOp::losses, Access::kWrite},
        {"d_input", &SlicedLossOp::d_input, Access::kWrite, &SlicedLossOp::target_rows},
    });
  }
  void Check() const;
};

}  // namespace lapidary
