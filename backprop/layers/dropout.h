#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "backprop/batch/batch.h"
#include "util/random.h"

namespace lapidary {

// One place in the model where elements are dropped. The masks are recomputed, never stored, so
// the backward pass is Apply on the gradient.
struct Dropout {
  uint64_t site = 0;
  std::optional<double> own_rate;  // Otherwise that of the residual stream, which the batch sets.

  static Dropout At(std::string_view name, std::optional<double> own_rate = std::nullopt) {
    return {.site = Random(0).Fork(name).Bits(0), .own_rate = own_rate};
  }

  double Rate(const Noise& noise) const {
    return noise.present() ? own_rate.value_or(noise.stream_rate) : 0;
  }
  bool Acts(const Noise& noise) const { return Rate(noise) > 0; }

  uint64_t Key(const Noise& noise) const { return Random(noise.key).Bits(site); }

  void Apply(Context& context, const Noise& noise, const Matrix& input, const Matrix& output,
             bool accumulate = false) const {
    context.Run(DropoutOp{.input = input,
                          .examples = noise.examples,
                          .positions = noise.positions,
                          .output = output,
                          .rate = Rate(noise),
                          .key = Key(noise),
                          .accumulate = accumulate});
  }
};

}  // namespace lapidary
