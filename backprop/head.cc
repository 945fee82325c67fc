#include "backprop/head.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

namespace lapidary {
namespace {

// Some of a batch's scored tokens.
struct Scored {
  Matrix hidden;   // [count, width]
  Matrix targets;  // [1, count]
  Matrix losses;   // [1, count]
};

// Calls score(chunk) for chunks of the scored rows. Where `d_hidden` is present, that returns the
// gradient of chunk.hidden.
template <typename Score>
void ForEachChunk(Context& context, const DeviceBatch& batch, const Matrix& hidden,
                  const Matrix& losses, const Matrix& d_hidden, int64_t chunk_rows,
                  const Score& score) {
  for (int64_t first = 0; first < batch.targets.cols; first += chunk_rows) {
    const Arena::Scope scope(context.arena());
    const int64_t count = std::min(chunk_rows, batch.targets.cols - first);
    const Matrix rows = batch.scored_rows.Cols(first, count);
    const Matrix chosen = context.Allocate(hidden.dtype, count, hidden.cols);
    context.Run(GatherOp{.table = hidden, .indices = rows, .output = chosen});
    const Matrix d_chosen = score(Scored{.hidden = chosen,
                                         .targets = batch.targets.Cols(first, count),
                                         .losses = losses.Cols(first, count)});
    if (!d_hidden.present()) continue;
    context.Run(GatherBackwardOp{.d_output = d_chosen,
                                 .indices = rows,
                                 .order = batch.scored_order.Cols(0, count),
                                 .d_table = d_hidden});
  }
}

// With a `loss_scale` it differentiates too, and returns the gradient of scored.hidden.
Matrix ScoreWholeRows(const Head& head, Context& context, const Scored& scored,
                      std::optional<double> loss_scale) {
  const LinearActivations saved = head.projection.Forward(context, scored.hidden);
  const Matrix d_logits = loss_scale ? saved.output : Matrix{};  // In place.
  context.Run(CrossEntropyOp{.logits = saved.output,
                             .targets = scored.targets,
                             .losses = scored.losses,
                             .d_logits = d_logits,
                             .softcap = head.softcap,
                             .gradient_scale = loss_scale.value_or(0)});
  return loss_scale ? head.projection.Backward(context, saved, d_logits) : Matrix{};
}

// The same for a frozen head, as ops/sliced_loss.h lays out.
Matrix ScoreInSlices(const Head& head, Context& context, const Scored& scored, double loss_scale) {
  const Matrix& table = head.projection.weight.value;
  const int64_t count = scored.hidden.rows;
  SoftmaxSliceOp slice = {.targets = scored.targets,
                          .largest = context.AllocateLike(scored.losses),
                          .total = context.AllocateLike(scored.losses),
                          .target_logits = context.AllocateLike(scored.losses),
                          .sums = context.Allocate(context.wide(), count, table.cols),
                          .softcap = head.softcap};
  context.Run(FillOp{.output = slice.largest, .value = std::numeric_limits<float>::lowest()});
  context.Run(FillOp{.output = slice.total});
  context.Run(FillOp{.output = slice.sums});
  const int64_t entries = context.traits().head_slice_entries;
  for (; slice.first_entry < table.rows; slice.first_entry += entries) {
    const Arena::Scope scope(context.arena());
    const Matrix part =
        table.Rows(slice.first_entry, std::min(entries, table.rows - slice.first_entry));
    slice.logits = context.Allocate(context.dtype(), count, part.rows);
    context.Run(MatmulOp{.a = scored.hidden, .b = part, .c = slice.logits, .transpose_b = true});
    context.Run(slice);
    context.Run(MatmulOp{.a = slice.logits, .b = part, .c = slice.sums, .accumulate = true});
  }
  const Matrix d_scored = context.AllocateLike(scored.hidden);
  context.Run(GatherOp{.table = table, .indices = scored.targets, .output = d_scored});
  context.Run(SlicedLossOp{.target_rows = d_scored,
                           .largest = slice.largest,
                           .total = slice.total,
                           .target_logits = slice.target_logits,
                           .sums = slice.sums,
                           .losses = scored.losses,
                           .d_input = d_scored,
                           .softcap = head.softcap,
                           .gradient_scale = loss_scale});
  return d_scored;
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
  ForEachChunk(
      context, batch, hidden, losses, {}, context.traits().head_chunk_rows,
      [&](const Scored& scored) { return ScoreWholeRows(*this, context, scored, std::nullopt); });
}

Matrix Head::ForwardAndBackward(Context& context, const DeviceBatch& batch, const Matrix& hidden,
                                const Matrix& losses, double loss_scale) const {
  const Matrix d_hidden = context.AllocateLike(hidden);
  context.Run(FillOp{.output = d_hidden});
  const bool frozen = !projection.weight.gradient.present();
  ForEachChunk(context, batch, hidden, losses, d_hidden,
               frozen ? batch.targets.cols : context.traits().head_chunk_rows,
               [&](const Scored& scored) {
                 return frozen ? ScoreInSlices(*this, context, scored, loss_scale)
                               : ScoreWholeRows(*this, context, scored, loss_scale);
               });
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
