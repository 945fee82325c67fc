#include "backprop/layers/head.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "util/integer.h"

namespace lapidary {
namespace {

// A batch's scored tokens.
struct Scored {
  Matrix hidden;    // [count, width]
  Matrix targets;   // [1, count]
  Matrix weights;   // Optional: [1, count]
  Matrix losses;    // [1, count]
  Matrix d_hidden;  // Optional: [count, width]
};

constexpr int64_t kAlignedColumns = 64;  // Matmuls stay on their fast paths.

// Each row is aligned, whatever the number of entries.
Matrix AllocateLogits(Context& context, int64_t rows, int64_t entries) {
  return context.Allocate(context.dtype(), rows, RoundUp(entries, kAlignedColumns))
      .Cols(0, entries);
}

// The hidden states' gradient is a sum of the head's rows, nearly all with a tiny weight. Where the
// arithmetic rounds anyway, dropping those may cost as much as the rounding itself can: 2^-8 for
// each factor in bf16. It does cost about a tenth of that.
double SparseError(const Context& context) {
  if (context.integers() == DType::kInt8) return 0x1p-5;
  return context.integers() || context.dtype() == DType::kBF16 ? 0x1p-7 : 0;
}

// Project's backward pass, from the gradient that has taken the place of its output.
void ProjectBackward(const Head& head, Context& context, const LinearActivations& saved,
                     const Matrix& d_hidden) {
  const Weight& rows = head.rows.weight;
  Matrix d_row_logits;
  if (rows.present()) d_row_logits = AllocateLogits(context, d_hidden.rows, rows.value.rows);
  for (const auto& [first_id, first_row, count] : head.rows.runs) {
    const Matrix columns = saved.output.Cols(first_id, count);
    context.Run(ConvertOp{.input = columns, .output = d_row_logits.Cols(first_row, count)});
    context.Run(FillOp{.output = columns});
  }
  head.projection.Propagate(context, saved, saved.output, d_hidden, SparseError(context));
  head.projection.AddGradients(context, saved, saved.output, {});
  if (!rows.present()) return;
  context.Run(MatmulOp{.a = d_row_logits, .b = rows.value, .c = d_hidden, .accumulate = true});
  rows.AddGradient(context, d_row_logits, saved.input);
}

void ScoreWholeRows(const Head& head, Context& context, const Scored& scored, double loss_scale) {
  head.ForEachChunk(
      context, scored.hidden, scored.d_hidden, [&](int64_t first, const Matrix& logits) {
        context.Run(CrossEntropyOp{.logits = logits,
                                   .targets = scored.targets.Cols(first, logits.rows),
                                   .weights = scored.weights.Cols(first, logits.rows),
                                   .losses = scored.losses.Cols(first, logits.rows),
                                   .d_logits = scored.d_hidden.present() ? logits : Matrix{},
                                   .softcap = head.softcap,
                                   .gradient_scale = loss_scale});
      });
}

// Some of the vocabulary, with the weights that make its logits.
struct Slice {
  int64_t first_entry = 0;
  Matrix weights;                    // [entries, width]
  std::optional<int64_t> first_row;  // If they are trainable rows, where they lie among those.
};

// The whole vocabulary in order. Each run of trainable rows is a slice, so none has both kinds.
std::vector<Slice> CutIntoSlices(const Head& head, int64_t most_entries) {
  const Matrix& table = head.projection.weight.value;
  std::vector<Slice> slices;
  int64_t next = 0;
  const auto cut_table_up_to = [&](int64_t end) {
    for (; next < end; next += slices.back().weights.rows) {
      slices.push_back(
          {.first_entry = next, .weights = table.Rows(next, std::min(most_entries, end - next))});
    }
  };
  for (const auto& [first_id, first_row, count] : head.rows.runs) {
    cut_table_up_to(first_id);
    slices.push_back({.first_entry = first_id,
                      .weights = head.rows.weight.value.Rows(first_row, count),
                      .first_row = first_row});
    next += count;
  }
  cut_table_up_to(table.rows);
  return slices;
}

// The same for a frozen head, as ops/sliced_loss.h lays out. `uses` are those of the targets.
//
// A trainable row needs its logit's gradient from every scored token, and so its softmax weight.
// That is kept in an extra column of `sums`, which later slices rescale like the rest, and which
// SlicedLossOp then turns into the gradient, bar the target's own term.
void ScoreInSlices(const Head& head, Context& context, const Scored& scored, const RowUses& uses,
                   double loss_scale, const std::function<void()>& weigh) {
  const Matrix& table = head.projection.weight.value;
  const Weight& rows = head.rows.weight;
  const int64_t count = scored.hidden.rows;
  const int64_t width = table.cols;
  const int64_t columns = width + RoundUp(rows.value.rows, kAlignedColumns);
  SoftmaxSliceOp softmax = {.targets = scored.targets,
                            .largest = context.AllocateLike(scored.losses),
                            .total = context.AllocateLike(scored.losses),
                            .target_logits = context.AllocateLike(scored.losses),
                            .sums = context.Allocate(context.wide(), count, columns),
                            .softcap = head.softcap};
  const Matrix row_sums = softmax.sums.Cols(0, width);
  context.Run(FillOp{.output = softmax.largest, .value = std::numeric_limits<float>::lowest()});
  context.Run(FillOp{.output = softmax.total});
  context.Run(FillOp{.output = softmax.sums});
  for (const auto& [first_entry, weights, first_row] :
       CutIntoSlices(head, context.traits().head_slice_entries)) {
    const Arena::Scope scope(context.arena());
    const Matrix logits = AllocateLogits(context, count, weights.rows);
    softmax.first_entry = first_entry;
    softmax.logits = logits;
    context.Run(MatmulOp{.a = scored.hidden, .b = weights, .c = logits, .transpose_b = true});
    context.Run(softmax);
    const double share = static_cast<double>(weights.rows) / static_cast<double>(table.rows);
    context.Run(MatmulOp{.a = logits,
                         .b = weights,
                         .c = row_sums,
                         .accumulate = true,
                         .sparse_error = share * SparseError(context)});
    if (!first_row) continue;
    context.Run(
        ConvertOp{.input = logits, .output = softmax.sums.Cols(width + *first_row, logits.cols)});
  }

  const Matrix d_columns = context.Allocate(scored.hidden.dtype, count, columns);
  const Matrix d_scored = d_columns.Cols(0, width);
  if (rows.present()) context.Run(FillOp{.output = d_columns.Cols(width, columns - width)});
  context.Run(GatherOp{.table = table, .indices = scored.targets, .output = d_scored});
  head.rows.Forward(context, uses, d_scored);
  SlicedLossOp loss = {.target_rows = d_columns,
                       .largest = softmax.largest,
                       .total = softmax.total,
                       .target_logits = softmax.target_logits,
                       .sums = softmax.sums,
                       .weights = scored.weights,
                       .losses = scored.losses,
                       .d_input = d_columns,
                       .softcap = head.softcap,
                       .gradient_scale = loss_scale};
  if (weigh) {
    const Arena::Scope scope(context.arena());
    SlicedLossOp unweighted = loss;
    unweighted.weights = {};
    unweighted.d_input = context.AllocateLike(d_columns);
    context.Run(unweighted);
    weigh();
  }
  context.Run(loss);
  context.Run(ConvertOp{.input = d_scored, .output = scored.d_hidden});
  if (rows.present())
    rows.AddGradient(context, d_columns.Cols(width, rows.value.rows), scored.hidden);
  if (!uses.present()) return;

  // The target's term is symmetric: its row's gradient is (p - 1) z' times the hidden state.
  context.Run(FillOp{.output = row_sums});
  loss.sums = row_sums;
  loss.target_rows = scored.hidden;
  loss.d_input = context.AllocateLike(scored.hidden);
  context.Run(loss);
  head.rows.Backward(context, uses, loss.d_input);
}

}  // namespace

Head Head::Declare(ParameterStore& store, const ModelConfig& config, const Embedding& embedding) {
  Head head = {.softcap = config.final_softcap};
  if (config.tied_head) {
    head.projection.weight = embedding.table;
    head.rows = embedding.rows;
  } else {
    const Weight table =
        store.AddMatrix("head", config.vocab_size, config.width, Parameter::Kind::kTable);
    head.projection.weight = table;
    head.rows = TrainableRows::Declare(store, "head", table.value, store.lora().head_rows);
  }
  return head;
}

LinearActivations Head::Project(Context& context, const Matrix& hidden) const {
  const LinearActivations saved = {
      .input = hidden,
      .output = AllocateLogits(context, hidden.rows, projection.weight.value.rows)};
  projection.Compute(context, hidden, saved);
  for (const auto& [first_id, first_row, count] : rows.runs) {
    context.Run(MatmulOp{.a = hidden,
                         .b = rows.weight.value.Rows(first_row, count),
                         .c = saved.output.Cols(first_id, count),
                         .transpose_b = true});
  }
  return saved;
}

void Head::ForEachChunk(Context& context, const Matrix& hidden, const Matrix& d_hidden,
                        const std::function<void(int64_t, const Matrix&)>& score) const {
  // int8 rounds most probabilities to nothing, which a new model feels. A small head can do
  // without.
  constexpr int64_t kSmallVocabulary = 8192;
  std::optional<Context::Multiplying> without_int8;
  if (d_hidden.present() && context.integers() == DType::kInt8 &&
      projection.weight.value.rows <= kSmallVocabulary)
    without_int8.emplace(context, context.dtype());
  const int64_t chunk_rows = context.traits().head_chunk_rows;
  for (int64_t first = 0; first < hidden.rows; first += chunk_rows) {
    const Arena::Scope scope(context.arena());
    const int64_t count = std::min(chunk_rows, hidden.rows - first);
    const LinearActivations saved = Project(context, hidden.Rows(first, count));
    score(first, saved.output);
    if (d_hidden.present()) ProjectBackward(*this, context, saved, d_hidden.Rows(first, count));
  }
}

void Head::Forward(Context& context, const DeviceBatch& batch, const Matrix& hidden,
                   const Matrix& losses) const {
  ScoreWholeRows(*this, context, {.hidden = hidden, .targets = batch.targets, .losses = losses}, 0);
}

Matrix Head::ForwardAndBackward(Context& context, const DeviceBatch& batch, const Matrix& hidden,
                                const Matrix& losses, double loss_scale, const Matrix& weights,
                                const std::function<void()>& weigh) const {
  const Scored scored = {.hidden = hidden,
                         .targets = batch.targets,
                         .weights = weights,
                         .losses = losses,
                         .d_hidden = context.AllocateLike(hidden)};
  const Arena::Scope scope(context.arena());
  if (hidden.rows > 0 && !projection.weight.gradient.present()) {
    ScoreInSlices(*this, context, scored, batch.target_uses, loss_scale, weigh);
    return scored.d_hidden;
  }
  if (weigh) {
    Forward(context, batch, hidden, losses);
    weigh();
  }
  ScoreWholeRows(*this, context, scored, loss_scale);
  return scored.d_hidden;
}

void Head::ForEachRowOfLogits(Context& context, const Matrix& hidden,
                              const std::function<void(int64_t, std::span<double>)>& use) const {
  const Arena::Scope scope(context.arena());
  const Matrix logits = Project(context, hidden).output;
  // A CPU's row is used while it is in the cache. A GPU sends all of them in one transfer.
  const int64_t band = context.traits().is_gpu ? logits.rows : 1;
  std::vector<double> values(band * logits.cols);
  for (int64_t row = 0; row < logits.rows; ++row) {
    if (row % band == 0)
      context.Download(logits.Rows(row, band), ViewAs(values, band, logits.cols));
    const std::span<double> own = std::span(values).subspan(row % band * logits.cols, logits.cols);
    if (softcap > 0) {
      for (double& logit : own) logit = softcap * std::tanh(logit / softcap);
    }
    use(row, own);
  }
}

std::vector<double> Head::Logits(Context& context, const Matrix& hidden) const {
  std::vector<double> all;
  ForEachRowOfLogits(context, hidden, [&](int64_t /*row*/, std::span<double> logits) {
    all.insert(all.end(), logits.begin(), logits.end());
  });
  return all;
}

}  // namespace lapidary
