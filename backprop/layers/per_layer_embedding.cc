#include "backprop/layers/per_layer_embedding.h"

#include <cmath>
#include <numbers>

namespace lapidary {
namespace {

// A dense matrix, with each block's slice of each token as a row.
Matrix BySlice(const Matrix& all, int64_t size) {
  return Matrix::Dense(all.data, all.dtype, all.size() / size, size);
}

}  // namespace

PerLayerEmbedding PerLayerEmbedding::Declare(ParameterStore& store, const ModelConfig& config,
                                             const MappedTable& mapped) {
  const int64_t all = config.per_layer_width();
  if (all == 0) return {};
  return {.table = mapped.present() ? Weight{}
                                    : store.AddMatrix(kPerLayerEmbedding, config.vocab_size, all,
                                                      Parameter::Kind::kTable),
          .mapped = mapped,
          .projection =
              store.AddMatrix("per_layer_projection", all, config.width, Parameter::Kind::kMatrix),
          .norm_weight = store.AddNorm("per_layer_norm", config.per_layer_input_size),
          // Dividing a norm's input by sqrt(width) is multiplying its epsilon by the width.
          .norm = {.epsilon = config.norm_epsilon * static_cast<double>(config.width),
                   .gain_offset = config.norm_gain_offset}};
}

PerLayerEmbeddingActivations PerLayerEmbedding::Forward(
    Context& context, const Batch& batch, const EmbeddingActivations& embedding) const {
  const int64_t size = norm_weight.value.cols;
  const auto allocate = [&](DType dtype) {
    return context.arena().Allocate(dtype, batch.size(), projection.value.rows);
  };
  const PerLayerEmbeddingActivations saved = {
      .embedded = context.Allocate(context.dtype(), batch.size(), projection.value.cols),
      .projected = allocate(context.dtype()),
      .output = allocate(context.dtype())};
  context.Run(ConvertOp{.input = embedding.output, .output = saved.embedded});
  context.Run(MatmulOp{
      .a = saved.embedded, .b = projection.value, .c = saved.projected, .transpose_b = true});

  const Arena::Scope scope(context.arena());
  const Matrix looked_up = allocate(context.wide());
  const double scale = std::sqrt(static_cast<double>(size));
  if (mapped.present()) {
    mapped.Gather(context, batch.tokens, looked_up);
    context.Run(ConvertOp{.input = looked_up, .output = looked_up, .scale = scale});
  } else {
    context.Run(GatherOp{
        .table = table.value, .indices = embedding.tokens, .output = looked_up, .scale = scale});
  }
  const Matrix sum = allocate(context.wide());
  context.Run(RmsNormOp{.input = BySlice(saved.projected, size),
                        .weight = norm_weight.value,
                        .residual = BySlice(looked_up, size),
                        .output = BySlice(sum, size),
                        .norm = norm});
  context.Run(ConvertOp{.input = sum, .output = saved.output, .scale = 1 / std::numbers::sqrt2});
  return saved;
}

void PerLayerEmbedding::Backward(Context& context, const EmbeddingActivations& embedding,
                                 const PerLayerEmbeddingActivations& saved, const Matrix& d_output,
                                 const Matrix& d_embedding) const {
  const Arena::Scope scope(context.arena());
  const int64_t size = norm_weight.value.cols;
  const Matrix& d_sum = d_output;
  context.Run(ConvertOp{.input = d_output, .output = d_sum, .scale = 1 / std::numbers::sqrt2});
  const Matrix d_projected = context.arena().Allocate(d_sum.dtype, d_sum.rows, d_sum.cols);
  context.Run(RmsNormBackwardOp{.input = BySlice(saved.projected, size),
                                .weight = norm_weight.value,
                                .d_output = BySlice(d_sum, size),
                                .d_input = BySlice(d_projected, size),
                                .d_weight = norm_weight.gradient,
                                .norm = norm});
  projection.AddGradient(context, d_projected, saved.embedded);
  context.Run(
      MatmulOp{.a = d_projected, .b = projection.value, .c = d_embedding, .accumulate = true});
  if (!table.gradient.present()) return;
  context.Run(GatherBackwardOp{.d_output = d_sum,
                               .indices = embedding.tokens,
                               .order = embedding.token_order,
                               .d_table = table.gradient,
                               .scale = std::sqrt(static_cast<double>(size))});
}

}  // namespace lapidary
