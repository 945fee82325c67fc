#pragma once

#include <cstdint>
#include <string_view>

#include "backprop/batch.h"
#include "util/random.h"

namespace lapidary {

// One place in the model where elements are dropped. The masks are recomputed, never stored, so
// the backward pass is Apply on the gradient.
struct Dropout {
  double rate = 0;
  uint64_t site = 0;

  static Dropout At(std::string_view name, double rate) {
    return {.rate = rate, .site = Random(0).Fork(name).Bits(0)};
  }

  bool Acts(const Noise& noise) const { return rate > 0 && noise.present(); }

  void Apply(Context& context, const Noise& noise, const Matrix& input, const Matrix& output,
             bool accumulate = false) const {
    context.Run(DropoutOp{.input = input,
                          .examples = noise.examples,
                          .positions = noise.positions,
                          .output = output,
                          .rate = rate,
                          .key = Random(noise.key).Bits(site),
                          .accumulate = accumulate});
  }
};

}  // namespace lapidary
