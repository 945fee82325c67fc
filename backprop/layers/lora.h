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
  // Adapters of one size on neighbouring columns, whose B are stacked and multiply as one batch.
  struct Group {
    Weight b;  // [adapters * columns, rank]
    int64_t adapters = 0;
    int64_t first_adapter = 0;
    int64_t first_col = 0;

    // Its columns of the bottleneck and of the output, or of their gradients.
    Matrix InBottleneck(const Matrix& all) const {
      return all.Cols(first_adapter * b.value.cols, adapters * b.value.cols);
    }
    Matrix InOutput(const Matrix& all) const { return all.Cols(first_col, b.value.rows); }
  };

  Weight a;  // [adapters * rank, in]. Absent if there are no adapters.
  std::vector<Group> groups;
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
  // Adds to `d_input`, and returns the gradient of the bottleneck before its scaling.
  Matrix Propagate(Context& context, const LoraActivations& saved, const Matrix& d_output,
                   const Matrix& d_input) const;
  void AddGradients(Context& context, const Matrix& input, const LoraActivations& saved,
                    const Matrix& d_output, const Matrix& d_bottleneck) const;
};

}  // namespace lapidary
