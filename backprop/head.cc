#include "backprop/head.h"

#include <algorithm>
#include <cmath>

namespace lapidary {
namespace {

// Backward runs only if `d_hidden` is present.
void RunInChunks(const Head& head, Context& context, const DeviceBatch& batch, const Matrix& hidden,
                 const Matrix& losses, const Matrix& d_hidden, double loss_scale) {
  const int64_t chunk_rows = context.traits().head_chunk_rows;
  for (int64_t first = 0; first < batch.targets.cols; first += chunk_rows) {
    const Arena::Scope scope(context.arena());
    const int64_t count = std::min(chunk_rows, batch.targets.cols - first);
    const Matrix rows = batch.scored_rows.Cols(first, count);

    const Matrix chosen = context.Allocate(hidden.dtype, count, hidden.cols);
    context.Run(GatherOp{.table = hidden, .indices = rows, .output = chosen});
    const LinearActivations saved = head.projection.Forward(context, chosen);
    const Matrix d_logits = d_hidden.present() ? saved.output : Matrix{};  // In place.
    context.Run(CrossEntropyOp{.logits = saved.output,
                               .targets = batch.targets.Cols(first, count),
                               .losses = losses.Cols(first, count),
                               .d_logits = d_logits,
                               .softcap = head.softcap,
                               .gradient_scale = loss_scale});
    if (!d_hidden.present()) continue;

    const Matrix d_chosen = head.projection.Backward(context, saved, d_logits);
    context.Run(GatherBackwardOp{.d_output = d_chosen,
                                 .indices = rows,
                                 .order = batch.scored_order.Cols(0, count),
                                 .d_table = d_hidden});
  }
}

}  // namespace

Head Head::Declare(ParameterStore& store, const ModelConfig& config, const Weight& embedding) {
  return {.projection = {config.tied_head ? embedding
                                          : store.AddMatrix("head", config.vocab_size, config.width,
                                                            Parameter::Kind::kTable)},
          .softcap = config.final_softcap};
}

void Head::Forward(Context& context, const DeviceBatch& batch, const Matrix& hidden,
                   const Matrix& losses) const {
  RunInChunks(*this, context, batch, hidden, losses, {}, 0);
}

Matrix Head::ForwardAndBackward(Context& context, const DeviceBatch& batch, const Matrix& hidden,
                                const Matrix& losses, double loss_scale) const {
  const Matrix d_hidden = context.AllocateLike(hidden);
  context.Run(FillOp{.output = d_hidden});
  RunInChunks(*this, context, batch, hidden, losses, d_hidden, loss_scale);
  return d_hidden;
}

std::vector<double> Head::Logits(Context& context, const Matrix& hidden) const {
  const Arena::Scope scope(context.arena());
  std::vector<double> logits = context.Download<double>(projection.Forward(context, hidden).output);
  if (softcap > 0) {
    for (double& logit : logits) logit = softcap * std::tanh(logit / softcap);
  }
  return logits;
}

}  // namespace lapidary
