#pragma once

#include <cstdint>
#include <vector>

#include "backprop/layers/lora.h"
#include "backprop/weights/parameter_store.h"
#include "ops/context.h"

// Every layer follows the rules that this one shows. Forward allocates what it produces and returns
// all that Backward needs. Backward adds to the weights' gradients, leaves the activations as they
// were, and returns a new matrix with the input's gradient unless its comment says otherwise.
// Types are the context's compute type unless marked wide.
namespace lapidary {

struct LinearActivations {
  Matrix input;   // [tokens, in]
  Matrix output;  // [tokens, out]
  LoraActivations lora;
};

// output = input weight^T + bias + what its adapters add.
struct Linear {
  Weight weight;  // [out, in]
  Weight bias;    // Optional: [1, out]
  Lora lora;

  // The parts are layers with one input, fused: their outputs lie side by side.
  static Linear Declare(ParameterStore& store, const std::vector<ParameterStore::Part>& parts,
                        int64_t in, bool has_bias);

  LinearActivations Forward(Context& context, const Matrix& input,
                            const DropoutState& dropout_state = {}) const;
  // The same in two parts, for an input that the caller makes later and frees sooner. It must then
  // be made again, as saved.input, for Backward.
  LinearActivations Allocate(Context& context, int64_t tokens,
                             const DropoutState& dropout_state) const;
  void Compute(Context& context, const Matrix& input, const LinearActivations& saved) const;
  // `sparse_error` is MatmulOp's, for the input's gradient.
  Matrix Backward(Context& context, const LinearActivations& saved, const Matrix& d_output,
                  double sparse_error = 0) const;
};

}  // namespace lapidary
