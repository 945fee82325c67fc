#pragma once

#include <string>

#include "backprop/config.h"
#include "backprop/layers/linear.h"

namespace lapidary {

struct FeedForwardActivations {
  LinearActivations gate_up;  // The output is [tokens, 2 * size]: the gate's columns, then up's.
  // Without its input, a sixth of a block's activations, which the gate's gradient makes again.
  LinearActivations down;

  const Matrix& output() const { return down.output; }  // [tokens, width]
};

// output = down(activation(gate(input)) up(input)).
struct FeedForward {
  Linear gate_up;
  Linear down;
  Activation activation = Activation::kGeluTanh;

  static FeedForward Declare(ParameterStore& store, const ModelConfig& config,
                             const LayerConfig& layer, const std::string& prefix);

  FeedForwardActivations Forward(Context& context, const Matrix& input,
                                 const DropoutState& dropout_state = {}) const;
  Matrix Backward(Context& context, const FeedForwardActivations& saved, const Matrix& d_output,
                  const Matrix& d_input = {}) const;
};

}  // namespace lapidary
