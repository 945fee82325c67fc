#pragma once

#include <string>

#include "backprop/config.h"
#include "backprop/layers/linear.h"

namespace lapidary {

struct PerLayerGateActivations {
  LinearActivations gate;
  Matrix own_input;  // [tokens, size]
  LinearActivations projection;

  const Matrix& output() const { return projection.output; }  // [tokens, width]
};

// Lets the stream choose from the block's own input, which is its slice of PerLayerEmbedding's:
//   output = projection(activation(gate(input)) own_input)
struct PerLayerGate {
  Linear gate;
  Linear projection;
  Activation activation = Activation::kGeluTanh;

  static PerLayerGate Declare(ParameterStore& store, const ModelConfig& config,
                              const std::string& prefix);

  bool present() const { return gate.weight.present(); }

  PerLayerGateActivations Forward(Context& context, const Matrix& input, const Matrix& own_input,
                                  const DropoutState& dropout_state) const;
  // Writes `d_input`, and returns the gradient of own_input.
  Matrix Backward(Context& context, const PerLayerGateActivations& saved, const Matrix& d_output,
                  const Matrix& d_input) const;
};

}  // namespace lapidary
