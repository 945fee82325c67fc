#pragma once

#include <string>

#include "backprop/config.h"
#include "backprop/layers/dropout.h"
#include "backprop/weights/parameter_store.h"
#include "ops/context.h"

namespace lapidary {

// The residual stream at one place in the model, or its gradient there.
struct Stream {
  Matrix residual;  // [tokens, width]; wide
  Matrix normed;    // [tokens, width]: what the next branch reads

  static Stream Allocate(Context& context, int64_t tokens, int64_t width) {
    return {.residual = context.Allocate(context.wide(), tokens, width),
            .normed = context.Allocate(context.dtype(), tokens, width)};
  }
  Stream First(int64_t tokens) const {
    return {.residual = residual.Rows(0, tokens), .normed = normed.Rows(0, tokens)};
  }
};

struct ResidualJoinActivations {
  Matrix branch;  // [tokens, width]
  Stream output;
  DropoutState dropout_state;
};

// Writes to the residual stream, and normalises it for its next reader. Each weight is optional:
//   output.residual = scale (residual + dropout(post_norm(branch)))
//   output.normed = next_norm(output.residual)
struct ResidualJoin {
  // Of its weights. An empty one leaves that weight out.
  struct Names {
    std::string post_norm;  // Always given, but left out if the model has no such norms.
    std::string scale;
    std::string next_norm;
  };

  Weight post_norm;  // [1, width]; wide
  Weight scale;      // [1, 1]; wide
  Weight next_norm;  // [1, width]; wide
  NormSettings norm;
  Dropout dropout;

  static ResidualJoin Declare(ParameterStore& store, const ModelConfig& config, const Names& names);

  // Whether JoinOp does all of it.
  bool is_fused() const { return next_norm.present() && !scale.present(); }

  // The caller provides `output`, which may have to outlive this block's other activations.
  ResidualJoinActivations Forward(Context& context, const Matrix& residual, const Matrix& branch,
                                  const Stream& output,
                                  const DropoutState& dropout_state = {}) const;
  // Returns the branch's gradient, and turns d_output.residual into the residual's.
  Matrix Backward(Context& context, const ResidualJoinActivations& saved,
                  const Stream& d_output) const;
};

}  // namespace lapidary
