#pragma once

#include <string>

#include "backprop/config.h"
#include "backprop/weights/parameter_store.h"
#include "ops/context.h"

namespace lapidary {

struct PreNormActivations {
  Matrix residual;  // [tokens, width]; wide
  Matrix output;    // [tokens, width]
};

// Reads from the residual stream: output = norm(residual). Only the first of a model's runs alone.
// Each later one is part of the ResidualJoin before it.
struct PreNorm {
  Weight weight;  // [1, width]; wide
  NormSettings norm;

  static PreNorm Declare(ParameterStore& store, const ModelConfig& config, const std::string& name);

  PreNormActivations Forward(Context& context, const Matrix& residual) const;
  // Adds to d_residual, which already holds the gradient from the stream's later readers.
  void Backward(Context& context, const PreNormActivations& saved, const Matrix& d_output,
                const Matrix& d_residual) const;
};

}  // namespace lapidary
