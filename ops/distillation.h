#pragma once

#include <array>

#include "ops/operand.h"

namespace lapidary {

// Row by row, with z the logits and t the teacher's, each after its own soft-cap, T the temperature
// and a the teacher's weight. p = softmax(z), p_T = softmax(z / T), and q = softmax(t / T) over the
// entries that the teacher has, and 0 on the rest.
//   results[kCrossEntropy] = -log p[target]
//   results[kDivergence] = the sum of q log(q / p_T)
//   results[kLoss] = (1 - a) cross-entropy + a T^2 divergence
//   results[kAgreement] = 1 if some entry has the largest logit of both rows, and otherwise 0
//   d_logits = gradient_scale ((1 - a) (p - onehot(target)) + a T (p_T - q)) dz/dlogits
struct DistillationOp {
  static constexpr std::string_view kName = "Distillation";
  enum Result : uint8_t { kLoss, kCrossEntropy, kDivergence, kAgreement, kResults };

  Matrix logits;          // [rows, vocabulary]; float
  Matrix teacher_logits;  // [rows, the first 1 to vocabulary entries]; the type of logits
  Matrix targets;         // [1, rows]; int32, each in [0, vocabulary)
  Matrix results;         // [kResults, rows]; wide
  Matrix d_logits;        // Optional: the shape and type of logits; may be logits
  double softcap = 0;
  double teacher_softcap = 0;
  double teacher_weight = 1;  // From 0 to 1.
  double temperature = 1;
  double gradient_scale = 1;

  auto Operands() const {
    return std::to_array<Operand<DistillationOp>>({
        {"logits", &DistillationOp::logits, Access::kRead},
        {"teacher_logits", &DistillationOp::teacher_logits, Access::kRead},
        {"targets", &DistillationOp::targets, Access::kRead},
        {"results", &DistillationOp::results, Access::kWrite},
        {"d_logits", &DistillationOp::d_logits, Access::kWrite, &DistillationOp::logits},
    });
  }
  void Check() const;
};

}  // namespace lapidary
