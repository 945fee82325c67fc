#include "backprop/layers/embedding.h"

#include <cmath>

namespace lapidary {

Embedding Embedding::Declare(ParameterStore& store, const ModelConfig& config) {
  const Weight table =
      store.AddMatrix("embedding", config.vocab_size, config.width, Parameter::Kind::kTable);
  return {
      .table = table,
      .rows = TrainableRows::Declare(store, "embedding", table.value, store.lora().embedding_rows),
      .scale = config.scale_embedding ? std::sqrt(static_cast<double>(config.width)) : 1};
}

EmbeddingActivations Embedding::Forward(Context& context, const DeviceBatch& batch) const {
  const Matrix output = context.Allocate(context.wide(), batch.tokens.cols, table.value.cols);
  context.Run(
      GatherOp{.table = table.value, .indices = batch.tokens, .output = output, .scale = scale});
  rows.Forward(context, batch.token_uses, output, scale);
  const DropoutState& dropout_state = batch.layout.dropout_state;
  if (dropout.Acts(dropout_state)) dropout.Apply(context, dropout_state, output, output);
  return {.tokens = batch.tokens,
          .token_order = batch.token_order,
          .output = output,
          .dropout_state = dropout_state,
          .uses = batch.token_uses};
}

void Embedding::Backward(Context& context, const EmbeddingActivations& saved,
                         const Matrix& d_output,
                         const std::function<void(const GatherBackwardOp&)>& run) const {
  if (!table.gradient.present() && !saved.uses.present()) return;
  if (dropout.Acts(saved.dropout_state))
    dropout.Apply(context, saved.dropout_state, d_output, d_output);
  rows.Backward(context, saved.uses, d_output, scale);
  if (!table.gradient.present()) return;
  const GatherBackwardOp op = {.d_output = d_output,
                               .indices = saved.tokens,
                               .order = saved.token_order,
                               .d_table = table.gradient,
                               .scale = scale};
  run ? run(op) : context.Run(op);
}

}  // namespace lapidary
