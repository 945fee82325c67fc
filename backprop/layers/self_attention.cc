#include "backprop/layers/self_attention.h"

#include <cmath>

namespace lapidary {
namespace {

struct QkvColumns {
  Matrix query;
  Matrix key;
  Matrix value;
};

QkvColumns Split(const Matrix& qkv, const AttentionSettings& settings) {
  const int64_t head_size = qkv.cols / (settings.query_heads + 2 * settings.kv_heads);
  const int64_t query_cols = settings.query_heads * head_size;
  const int64_t kv_cols = settings.kv_heads * head_size;
  return {.query = qkv.Cols(0, query_cols),
          .key = qkv.Cols(query_cols, kv_cols),
          .value = qkv.Cols(query_cols + kv_cols, kv_cols)};
}

AttentionSettings WithDropout(AttentionSettings settings, const Dropout& dropout,
                              const DropoutState& dropout_state) {
  settings.dropout = {.rate = dropout.Rate(dropout_state),
                      .key = dropout.Key(dropout_state),
                      .first_example = dropout_state.first_example};
  return settings;
}

}  // namespace

SelfAttention SelfAttention::Declare(ParameterStore& store, const ModelConfig& config,
                                     const LayerConfig& layer, const Matrix& rope_table,
                                     const std::string& prefix) {
  const int64_t query_size = layer.query_heads * layer.head_size;
  const int64_t kv_size = layer.kv_heads * layer.head_size;
  const auto rotary = [&](const std::string& name) {
    return Rotary{.head_norm = config.qk_norm ? store.AddNorm(name, layer.head_size) : Weight{},
                  .table = rope_table,
                  .norm = config.norm()};
  };
  return {.qkv = Linear::Declare(store,
                                 {{.name = prefix + "query", .size = query_size},
                                  {.name = prefix + "key", .size = kv_size},
                                  {.name = prefix + "value", .size = kv_size}},
                                 config.width, config.qkv_bias),
          .query_rotary = rotary(prefix + "query_norm"),
          .key_rotary = rotary(prefix + "key_norm"),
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
  const auto [query, key, value] = Split(saved.qkv.output, settings);

  const Matrix attended = context.AllocateLike(query);
  // Never padded, or a smaller batch could need more than the plan's.
  saved.log_sum_exp = context.arena().Allocate(context.wide(), settings.query_heads, tokens);
  {
    const Arena::Scope scope(context.arena());
    const Matrix queries = context.AllocateLike(query);
    const Matrix keys = context.AllocateLike(key);
    query_rotary.Forward(context, query, layout.positions, queries);
    key_rotary.Forward(context, key, layout.positions, keys);
    const AttentionOp op = {.query = queries,
                            .key = layout.shared.Spread(context, keys),
                            .value = layout.shared.Spread(context, value),
                            .query_offsets = layout.query_offsets,
                            .key_offsets = layout.key_offsets,
                            .output = attended,
                            .log_sum_exp = saved.log_sum_exp,
                            .settings = WithDropout(settings, dropout, layout.dropout_state)};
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
                               const Matrix& d_output) const {
  const Matrix d_attended = projection.Backward(context, saved.projection, d_output);

  const Matrix d_qkv = context.AllocateLike(saved.qkv.output);
  const auto [d_query, d_key, d_value] = Split(d_qkv, settings);
  {
    const Arena::Scope scope(context.arena());
    const auto [query, key, value] = Split(saved.qkv.output, settings);
    const Matrix& positions = saved.layout.positions;
    const RotaryActivations queries =
        query_rotary.Forward(context, query, positions, context.AllocateLike(query));
    const RotaryActivations keys =
        key_rotary.Forward(context, key, positions, context.AllocateLike(key));
    const PrefixKv& shared = saved.layout.shared;
    const AttentionBackwardOp op = {
        .query = queries.output,
        .key = shared.Spread(context, keys.output),
        .value = shared.Spread(context, value),
        .query_offsets = saved.layout.query_offsets,
        .key_offsets = saved.layout.key_offsets,
        .output = saved.projection.input,
        .log_sum_exp = saved.log_sum_exp,
        .d_output = d_attended,
        .d_query = d_query,
        .d_key = shared.RoomToSpread(context, d_key),
        .d_value = shared.RoomToSpread(context, d_value),
        .settings = WithDropout(settings, dropout, saved.layout.dropout_state)};
    context.Run(op);
    shared.Collect(context, op.d_key, d_key);
    shared.Collect(context, op.d_value, d_value);
    key_rotary.Backward(context, keys, d_key);
    query_rotary.Backward(context, queries, d_query);
  }
  return qkv.Backward(context, saved.qkv, d_qkv);
}

}  // namespace lapidary
