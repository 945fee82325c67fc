#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backprop/config.h"
#include "ops/context.h"

namespace lapidary {

// One recurrent layer's cache, and the part of it that one forward pass uses.
struct LayerState {
  Matrix inputs;  // [slots * (taps - 1), channels]: the convolution's last ones
  Matrix states;  // [slots, any]: a DeltaNet's; wide

  // All int32. The convolution goes through each sequence's kept inputs and then its new ones.
  Matrix slots;       // [1, sequences]
  Matrix kept_rows;   // [1, sequences * (taps - 1)], in `inputs`
  Matrix positions;   // Of each row that it goes through. Among those rows are:
  Matrix first_rows;  // the kept ones,
  Matrix new_rows;    // the pass's tokens,
  Matrix last_rows;   // and those to keep next.

  bool present() const { return inputs.present(); }
};

// What the recurrent layers remember of several growing sequences. Each has a slot of one size,
// which cannot be rewound. Copies of a sequence share a slot until one of them grows.
class StateCache {
 public:
  using Slot = std::shared_ptr<const int32_t>;  // Null for a sequence that is empty.

  struct Growth {
    Slot* slot;
    int64_t tokens;
  };

  StateCache(Context& context, const ModelConfig& config, int64_t slots);

  // Gives each sequence a slot to itself, and returns a LayerState for each layer.
  std::vector<LayerState> Extend(Context& context, std::span<const Growth> growths);

  bool present() const { return !slots_.empty(); }

 private:
  void MakeOwn(Context& context, Slot& slot);

  int64_t kept_;             // taps - 1
  std::vector<Slot> slots_;  // One that nobody else holds is free.
  std::vector<LayerState> layers_;
};

}  // namespace lapidary
