#pragma once

#include <functional>

#include "backprop/batch/batch.h"
#include "backprop/config.h"
#include "backprop/layers/dropout.h"
#include "backprop/layers/trainable_rows.h"

namespace lapidary {

struct EmbeddingActivations {
  Matrix tokens;       // [1, tokens]; int32
  Matrix token_order;  // [1, tokens]; int32
  Matrix output;       // [tokens, width]; wide
  DropoutState dropout_state;
  RowUses uses;
};

// Starts the residual stream: output[t] = dropout(scale table[tokens[t]]).
struct Embedding {
  Weight table;  // [vocabulary, width]
  TrainableRows rows;
  double scale = 1;
  Dropout dropout = Dropout::At("embedding");

  static Embedding Declare(ParameterStore& store, const ModelConfig& config);

  EmbeddingActivations Forward(Context& context, const DeviceBatch& batch) const;
  // Overwrites d_output. `run`, if given, takes the last op in the context's place.
  void Backward(Context& context, const EmbeddingActivations& saved, const Matrix& d_output,
                const std::function<void(const GatherBackwardOp&)>& run = {}) const;
};

}  // namespace lapidary
