#pragma once

#include <string>

#include "backprop/config.h"
#include "backprop/layers/dropout.h"
#include "backprop/weights/parameter_store.h"
#include "ops/context.h"

namespace lapidary {

struct ResidualJoinActivations {
  Matrix branch;  // [tokens, width]
  Matrix output;  // [tokens, width]; wide
  DropoutState dropout_state;
};

// Writes to the residual stream: output = residual + dropout(norm(branch)), without the norm in a
// model that has no post-norms.
struct ResidualJoin {
  Weight post_norm;  // Optional: [1, width]; wide
  NormSettings norm;
  Dropout dropout;

  static ResidualJoin Declare(ParameterStore& store, const ModelConfig& config,
                              const std::string& name);

  // The caller provides `output`, which may have to outlive this block's other activations.
  ResidualJoinActivations Forward(Context& context, const Matrix& residual, const Matrix& branch,
                                  const Matrix& output,
                                  const DropoutState& dropout_state = {}) const;
  // Returns the branch's gradient. The residual's is d_output itself.
  Matrix Backward(Context& context, const ResidualJoinActivations& saved,
                  const Matrix& d_output) const;
};

}  // namespace lapidary
