#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backprop/layers/dropout.h"
#include "backprop/weights/parameter_store.h"

namespace lapidary {

struct LoraActivations {
  DropoutState dropout_state;
  Matrix dropped;     // Optional: [tokens, in], the input after dropout
  Matrix bottleneck;  // [tokens, adapters * rank], already scaled
};

// The adapters of one Linear. Each adds scale dropout(input) A^T B^T to some of its output's
// columns. Their A are stacked, so they share one product with the input, and one dropout mask.
struct Lora {
  struct Adapter {
    Weight b;  // [columns, rank]
    int64_t first_col = 0;
  };

  Weight a;  // [adapters * rank, in]. Absent if there are no adapters.
  std::vector<Adapter> adapters;
  double scale = 1;
  Dropout dropout;

  // For those of the Linear's parts that the store's LoraConfig targets.
  static Lora Declare(ParameterStore& store, std::span<const ParameterStore::Part> parts,
                      int64_t in);

  LoraActivations Allocate(Context& context, int64_t tokens,
                           const DropoutState& dropout_state) const;
  // Adds to `output`.
  void Forward(Context& context, const Matrix& input, const LoraActivations& saved,
               const Matrix& output) const;
  // Adds to `d_input`.
  void Backward(Context& context, const Matrix& input, const LoraActivations& saved,
                const Matrix& d_output, const Matrix& d_input) const;
};

}  // namespace lapidary
