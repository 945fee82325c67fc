#pragma once

#include "backprop/layers/filter.h"
#include "backprop/layers/linear.h"

namespace lapidary {

struct GatedConvolutionActivations {
  Histories histories;
  LinearActivations input;  // The output's columns are B, then C, then u.
  LinearActivations projection;

  const Matrix& output() const { return projection.output; }  // [tokens, width]
};

// LFM2's mixer: output = projection(C filter(B u)), with the products elementwise.
struct GatedConvolution {
  Linear input;
  Filter filter;
  Linear projection;

  static GatedConvolution Declare(ParameterStore& store, const ModelConfig& config,
                                  const std::string& prefix);

  // With a cache, the tokens continue its sequences, and `histories` is not read.
  GatedConvolutionActivations Forward(Context& context, const Matrix& normed,
                                      const TokenLayout& layout, const Histories& histories,
                                      const LayerState& cache = {}) const;
  // For a forward pass without a cache.
  Matrix Backward(Context& context, const GatedConvolutionActivations& saved,
                  const Matrix& d_output, const Matrix& d_input = {}) const;
};

}  // namespace lapidary
