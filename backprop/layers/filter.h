#pragma once

#include "backprop/batch/histories.h"
#include "backprop/cache/state_cache.h"
#include "backprop/weights/parameter_store.h"

namespace lapidary {

// The short convolution inside both recurrent mixers. It is cheap, so they run it again and keep
// nothing of it.
struct Filter {
  Weight weight;  // [channels, taps]; wide
  Weight bias;    // Optional, and not with silu: [1, channels]
  bool silu = false;

  static Filter Declare(ParameterStore& store, const ModelConfig& config, const std::string& name,
                        int64_t channels, bool silu);

  // Over the rows of a batch's Histories, which have these positions.
  Matrix Forward(Context& context, const Matrix& input, const Matrix& positions) const;
  // Over tokens that continue the cached sequences, whose kept inputs it brings up to date.
  Matrix Continue(Context& context, const Matrix& input, const LayerState& cache) const;
  void Backward(Context& context, const Matrix& input, const Matrix& positions,
                const Matrix& d_output, const Matrix& d_input) const;
};

}  // namespace lapidary
