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

  double Rate(const DropoutState& dropout_state) const {
    return dropout_state.present() ? own_rate.value_or(dropout_state.stream_rate) : 0;
  }
  bool Acts(const DropoutState& dropout_state) const { return Rate(dropout_state) > 0; }

  uint64_t Key(const DropoutState& dropout_state) const {
    return Random(dropout_state.key).Bits(site);
  }

  void Apply(Context& context, const DropoutState& dropout_state, const Matrix& input,
             const Matrix& output, bool accumulate = false) const {
    context.Run(DropoutOp{.input = input,
                          .examples = dropout_state.examples,
                          .positions = dropout_state.positions,
                          .output = output,
                          .rate = Rate(dropout_state),
                          .key = Key(dropout_state),
                          .accumulate = accumulate});
  }
};

}  // namespace lapidary
