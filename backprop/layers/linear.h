#pragma once

#include <cstdint>
#include <vector>

#include "backprop/layers/lora.h"
#include "backprop/weights/parameter_store.h"
#include "ops/context.h"

// Every layer follows the rules that this one shows. Forward allocates what it produces and returns
// all that Backward needs. Backward adds to the weights' gradients, leaves the activations as they
// were, and returns the input's gradient: in `d_input` if it takes that and is given it, or else in
// a new matrix. Types are the context's compute type unless marked wide.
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
  Matrix Backward(Context& context, const LinearActivations& saved, const Matrix& d_output,
                  Matrix d_input = {}) const;

  // Each of those in two parts, for an input that the caller makes later and frees sooner. It must
  // be made again, as saved.input, for AddGradients.
  LinearActivations Allocate(Context& context, int64_t tokens,
                             const DropoutState& dropout_state) const;
  void Compute(Context& context, const Matrix& input, const LinearActivations& saved) const;
  // Writes `d_input`, with MatmulOp's `sparse_error`. Returns what AddGradients needs of that work.
  Matrix Propagate(Context& context, const LinearActivations& saved, const Matrix& d_output,
                   const Matrix& d_input, double sparse_error = 0) const;
  void AddGradients(Context& context, const LinearActivations& saved, const Matrix& d_output,
                    const Matrix& d_bottleneck) const;
};

}  // namespace lapidary
