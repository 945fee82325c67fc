#include "backprop/layers/self_attention.h"

#include <cmath>

namespace lapidary {
namespace {

struct QkvColumns {
  QkvColumns(const Matrix& qkv, const AttentionSettings& settings)
      : kv_cols(qkv.cols / (settings.query_heads + 2 * settings.kv_heads) * settings.kv_heads),
        query_key(qkv.Cols(0, qkv.cols - kv_cols)),
        value(qkv.Cols(query_key.cols, kv_cols)) {}

  // The parts of a matrix like query_key.
  Matrix Query(const Matrix& both) const { return both.Cols(0, both.cols - kv_cols); }
  Matrix Key(const Matrix& both) const { return both.Cols(both.cols - kv_cols, kv_cols); }

  int64_t kv_cols;
  Matrix query_key;
  Matrix value;
};

AttentionSettings ForBatch(AttentionSettings settings, const Dropout& dropout,
                           const TokenLayout& layout) {
  settings.dropout = {.rate = dropout.Rate(layout.dropout_state),
                      .key = dropout.Key(layout.dropout_state),
                      .first_example = layout.dropout_state.first_example};
  settings.longest = layout.longest;
  return settings;
}

}  // namespace

SelfAttention SelfAttention::Declare(ParameterStore& store, const ModelConfig& config,
                                     const LayerConfig& layer, const Matrix& rope_table,
                                     const std::string& prefix) {
  const int64_t query_size = layer.query_heads * layer.head_size;
  const int64_t kv_size = layer.kv_heads * layer.head_size;
  return {.qkv = Linear::Declare(store,
                                 {{.name = prefix + "query", .size = query_size},
                                  {.name = prefix + "key", .size = kv_size},
                                  {.name = prefix + "value", .size = kv_size}},
                                 config.width, config.qkv_bias),
          .rotary = Rotary::Declare(store, config, layer, rope_table, prefix),
          .projection = Linear::Declare(store, {{.name = prefix + "output", .size = config.width}},
                                        query_size, config.output_bias),
          .settings = {.query_heads = layer.query_heads,
                       .kv_heads = layer.kv_heads,
                       .scale = 1 / std::sqrt(config.query_scalar),
                       .softcap = config.attention_softcap,
                       .window = layer.window},
          .dropout = Dropout::At(prefix + "weights", config.attention_dropout)};
}

SelfAttentionActivations SelfAttention::Forward(Context& context, const Matrix& input,
                                                const TokenLayout& layout,
                                                const LayerCache& cache) const {
  const int64_t tokens = input.rows;
  SelfAttentionActivations saved = {.layout = layout};
  saved.qkv = qkv.Forward(context, input, layout.dropout_state);
  const QkvColumns columns(saved.qkv.output, settings);

  const Matrix attended = context.AllocateLike(columns.Query(columns.query_key));
  // Never padded, or a smaller batch could need more than the plan's.
  saved.log_sum_exp = context.arena().Allocate(context.wide(), settings.query_heads, tokens);
  {
    const Arena::Scope scope(context.arena());
    const Matrix rotated = rotary.Forward(context, columns.query_key, layout.positions).output;
    const AttentionOp op = {.query = columns.Query(rotated),
                            .key = layout.shared.Spread(context, columns.Key(rotated)),
                            .value = layout.shared.Spread(context, columns.value),
                            .query_offsets = layout.query_offsets,
                            .key_offsets = layout.key_offsets,
                            .output = attended,
                            .log_sum_exp = saved.log_sum_exp,
                            .settings = ForBatch(settings, dropout, layout)};
    if (cache.present()) {
      cache.Attend(context, op);
    } else {
      context.Run(op);
    }
  }
  saved.projection = projection.Forward(context, attended, layout.dropout_state);
  return saved;
}

Matrix SelfAttention::Backward(Context& context, const SelfAttentionActivations& saved,
                               const Matrix& d_output, const Matrix& d_input) const {
  const Matrix d_attended = projection.Backward(context, saved.projection, d_output);

  const Matrix d_qkv = context.AllocateLike(saved.qkv.output);
  {
    const Arena::Scope scope(context.arena());
    const QkvColumns columns(saved.qkv.output, settings);
    const QkvColumns gradients(d_qkv, settings);
    const Matrix d_key = gradients.Key(gradients.query_key);
    const RotaryActivations rotated =
        rotary.Forward(context, columns.query_key, saved.layout.positions);
    const PrefixKv& shared = saved.layout.shared;
    const AttentionBackwardOp op = {.query = columns.Query(rotated.output),
                                    .key = shared.Spread(context, columns.Key(rotated.output)),
                                    .value = shared.Spread(context, columns.value),
                                    .query_offsets = saved.layout.query_offsets,
                                    .key_offsets = saved.layout.key_offsets,
                                    .output = saved.projection.input,
                                    .log_sum_exp = saved.log_sum_exp,
                                    .d_output = d_attended,
                                    .d_query = gradients.Query(gradients.query_key),
                                    .d_key = shared.RoomToSpread(context, d_key),
                                    .d_value = shared.RoomToSpread(context, gradients.value),
                                    .settings = ForBatch(settings, dropout, saved.layout)};
    context.Run(op);
    shared.Collect(context, op.d_key, d_key);
    shared.Collect(context, op.d_value, gradients.value);
    rotary.Backward(context, rotated, gradients.query_key);
  }
  return qkv.Backward(context, saved.qkv, d_qkv, d_input);
}

}  // namespace lapidary
