#pragma once

#include <array>

#include "ops/operand.h"

namespace lapidary {

// With z = softcap tanh(logits / softcap), or the logits where there is no cap, row by row:
//   losses[r] = log(the sum of exp(z)) - z[targets[r]]
//   d_logits = gradient_scale weights[r] (softmax(z) - onehot(targets[r])) dz/dlogits
struct CrossEntropyOp {
  static constexpr std::string_view kName = "CrossEntropy";

  Matrix logits;    // [rows, vocabulary]; float
  Matrix targets;   // [1, rows]; int32, each in [0, vocabulary)
  Matrix weights;   // Optional: [1, rows]; wide, of either sign. By default 1
  Matrix losses;    // [1, rows]; wide
  Matrix d_logits;  // Optional: the shape and type of logits; may be logits
  double softcap = 0;
  double gradient_scale = 1;

  auto Operands() const {
    return std::to_array<Operand<CrossEntropyOp>>({
        {"logits", &CrossEntropyOp::logits, Access::kRead},
        {"targets", &CrossEntropyOp::targets, Access::kRead},
        {"weights", &CrossEntropyOp::weights, Access::kRead},
        {"losses", &CrossEntropyOp::losses, Access::kWrite},
        {"d_logits", &CrossEntropyOp::d_logits, Access::kWrite, &CrossEntropyOp::logits},
    });
  }
  void Check() const;
};

}  // namespace lapidary
