#pragma once

#include <vector>

#include "backprop/config.h"
#include "backprop/weights/parameter_store.h"
#include "ops/context.h"

namespace lapidary {

inline constexpr const char* kScoreName = "score";

// A classifier's head: logits = hidden weight^T, with no bias and no soft-cap. There are few
// logits, so they go to the host, row after row, and their gradient comes from there.
struct ClassifierHead {
  Weight weight;  // [labels, width]

  static ClassifierHead Declare(ParameterStore& store, const ModelConfig& config);

  std::vector<double> Forward(Context& context, const Matrix& hidden) const;
  // Returns the gradient of `hidden`.
  Matrix Backward(Context& context, const Matrix& hidden,
                  const std::vector<double>& d_logits) const;
};

}  // namespace lapidary
