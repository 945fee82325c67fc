#include "backprop/layers/self_attention.h"

#include <cmath>

namespace lapidary {
namespace {

struct QkvColumns {
  QkvColumns(const Matrix& qkv, const SelfAttention& layer)
      : query_cols(layer.settings.query_heads * layer.rotary.table.cols),
        kv_cols(layer.rotary.key_heads * layer.rotary.table.cols),
        query_key(qkv.Cols(0, query_cols + kv_cols)),
        value(qkv.Cols(qkv.cols - kv_cols, kv_cols)) {}

  // The parts of a matrix like query_key.
  Matrix Query(const Matrix& both) const { return both.Cols(0, query_cols); }
  Matrix Key(const Matrix& both) const { return both.Cols(query_cols, kv_cols); }

  int64_t query_cols;
  int64_t kv_cols;
  Matrix query_key;
  Matrix value;  // The keys' columns, if the values have none of their own.
};

// The output of the qkv layer, or its gradient, with any gates apart from the rest.
struct GatesApart {
  // Without gates, it is `stored` itself.
  static GatesApart Allocate(Context& context, const SelfAttention& layer, const Matrix& stored) {
    if (!layer.is_gated) return {.stored = stored, .qkv = stored};
    const int64_t head_size = layer.rotary.table.cols;
    const int64_t gate_cols = layer.settings.query_heads * head_size;
    return {.stored = stored,
            .qkv = context.Allocate(stored.dtype, stored.rows, stored.cols - gate_cols),
            .gates = context.Allocate(stored.dtype, stored.rows, gate_cols),
            .head_size = head_size};
  }

  static GatesApart Of(Context& context, const SelfAttention& layer, const Matrix& stored) {
    const GatesApart apart = Allocate(context, layer, stored);
    apart.ForEachPiece([&](const Matrix& in_stored, const Matrix& own) {
      context.Run(ConvertOp{.input = in_stored, .output = own});
    });
    return apart;
  }

  void PutBack(Context& context) const {
    ForEachPiece([&](const Matrix& in_stored, const Matrix& own) {
      context.Run(ConvertOp{.input = own, .output = in_stored});
    });
  }

  template <typename Copy>
  void ForEachPiece(const Copy& copy) const {
    if (!gates.present()) return;
    for (int64_t col = 0; col < gates.cols; col += head_size) {
      copy(stored.Cols(2 * col, head_size), qkv.Cols(col, head_size));
      copy(stored.Cols(2 * col + head_size, head_size), gates.Cols(col, head_size));
    }
    const int64_t rest = qkv.cols - gates.cols;
    copy(stored.Cols(2 * gates.cols, rest), qkv.Cols(gates.cols, rest));
  }

  Matrix stored;
  Matrix qkv;
  Matrix gates;
  int64_t head_size = 0;
};

// Calls run(op, first column) with the norm of each head of `values`, which has no gain.
template <typename Run>
void ForEachValueNorm(Context& context, const Rotary& rotary, const Matrix& values,
                      const Run& run) {
  const Arena::Scope scope(context.arena());
  const Matrix ones = context.Allocate(context.wide(), 1, rotary.table.cols);
  context.Run(FillOp{.output = ones, .value = 1});
  for (int64_t col = 0; col < values.cols; col += ones.cols) {
    run(RmsNormOp{.input = values.Cols(col, ones.cols),
                  .weight = ones,
                  .norm = {.epsilon = rotary.norm.epsilon}},
        col);
  }
}

// Those that the layer attends to, given its `rotated` queries and keys.
KeysAndValues FinishKeysAndValues(Context& context, const SelfAttention& layer,
                                  const QkvColumns& columns, const KeysAndValues& donated,
                                  const Matrix& rotated) {
  if (!layer.has_keys) return donated;
  if (!layer.value_norm) return {.key = columns.Key(rotated), .value = columns.value};
  const Matrix normed = context.AllocateLike(columns.value);
  ForEachValueNorm(context, layer.rotary, columns.value, [&](RmsNormOp op, int64_t col) {
    op.output = normed.Cols(col, op.input.cols);
    context.Run(op);
  });
  return {.key = columns.Key(rotated), .value = normed};
}

void AddBorrowersGradient(Context& context, const Matrix& sums, const Matrix& gradient) {
  if (!sums.present()) return;
  context.Run(AddOp{.input = gradient, .residual = sums, .output = sums});
  context.Run(ConvertOp{.input = sums, .output = gradient});
}

AttentionSettings ForBatch(AttentionSettings settings, const Dropout& dropout,
                           const TokenLayout& layout) {
  settings.dropout = {.rate = dropout.Rate(layout.dropout_state),
                      .key = dropout.Key(layout.dropout_state),
                      .first_example = layout.dropout_state.first_example};
  settings.longest = layout.longest;
  return settings;
}

}  // namespace

SelfAttention SelfAttention::Declare(ParameterStore& store, const ModelConfig& config, size_t index,
                                     const Matrix& rope_table, const std::string& prefix) {
  const LayerConfig& layer = config.layers[index];
  const bool has_keys = index < config.first_shared_layer();
  const int64_t query_size = layer.query_heads * layer.head_size;
  const int64_t kv_size = layer.kv_heads * layer.head_size;
  std::vector<ParameterStore::Part> parts = {
      {.name = prefix + "query", .size = config.gated_attention ? 2 * query_size : query_size}};
  if (has_keys) parts.push_back({.name = prefix + "key", .size = kv_size});
  if (has_keys && !layer.values_are_keys)
    parts.push_back({.name = prefix + "value", .size = kv_size});
  return {.qkv = Linear::Declare(store, parts, config.width, config.qkv_bias),
          .rotary = Rotary::Declare(store, config, layer, has_keys, rope_table, prefix),
          .projection = Linear::Declare(store, {{.name = prefix + "output", .size = config.width}},
                                        query_size, config.output_bias),
          .settings = {.query_heads = layer.query_heads,
                       .kv_heads = layer.kv_heads,
                       .scale = 1 / std::sqrt(config.query_scalar),
                       .softcap = config.attention_softcap,
                       .window = layer.window},
          .dropout = Dropout::At(prefix + "weights", config.attention_dropout),
          .has_keys = has_keys,
          .values_are_keys = layer.values_are_keys,
          .value_norm = has_keys && config.value_norm,
          .is_gated = config.gated_attention};
}

SelfAttentionActivations SelfAttention::Forward(Context& context, const Matrix& input,
                                                const TokenLayout& layout, const LayerCache& cache,
                                                const KeysAndValues& donated) const {
  const int64_t tokens = input.rows;
  SelfAttentionActivations saved = {.layout = layout, .donated = donated};
  saved.qkv = qkv.Forward(context, input, layout.dropout_state);

  saved.attended = context.Allocate(input.dtype, tokens, projection.weight.value.cols);
  const Matrix gated = is_gated ? context.AllocateLike(saved.attended) : saved.attended;
  // Never padded, or a smaller batch could need more than the plan's.
  saved.log_sum_exp = context.arena().Allocate(context.wide(), settings.query_heads, tokens);
  {
    const Arena::Scope scope(context.arena());
    const GatesApart apart = GatesApart::Of(context, *this, saved.qkv.output);
    const QkvColumns columns(apart.qkv, *this);
    const Matrix rotated = rotary.Forward(context, columns.query_key, layout.positions).output;
    const auto [key, value] = FinishKeysAndValues(context, *this, columns, donated, rotated);
    if (has_keys && donated.present()) {
      context.Run(ConvertOp{.input = key, .output = donated.key});
      context.Run(ConvertOp{.input = value, .output = donated.value});
    }
    const AttentionOp op = {.query = columns.Query(rotated),
                            .key = layout.shared.Spread(context, key),
                            .value = layout.shared.Spread(context, value),
                            .query_offsets = layout.query_offsets,
                            .key_offsets = layout.key_offsets,
                            .output = saved.attended,
                            .log_sum_exp = saved.log_sum_exp,
                            .settings = ForBatch(settings, dropout, layout)};
    if (cache.present()) {
      cache.Attend(context, op);
    } else {
      context.Run(op);
    }
    if (is_gated) {
      context.Run(GateOp{.gate = apart.gates,
                         .up = saved.attended,
                         .output = gated,
                         .activation = Activation::kSigmoid});
    }
  }
  saved.projection = projection.Forward(context, gated, layout.dropout_state);
  return saved;
}

Matrix SelfAttention::Backward(Context& context, const SelfAttentionActivations& saved,
                               const Matrix& d_output, const Matrix& d_input,
                               const KeysAndValues& d_donated) const {
  const Matrix d_gated = projection.Backward(context, saved.projection, d_output);

  const Matrix d_qkv = context.AllocateLike(saved.qkv.output);
  {
    const Arena::Scope scope(context.arena());
    const GatesApart apart = GatesApart::Of(context, *this, saved.qkv.output);
    const GatesApart d_apart = GatesApart::Allocate(context, *this, d_qkv);
    const Matrix d_attended = is_gated ? context.AllocateLike(d_gated) : d_gated;
    if (is_gated) {
      context.Run(GateBackwardOp{.gate = apart.gates,
                                 .up = saved.attended,
                                 .d_output = d_gated,
                                 .d_gate = d_apart.gates,
                                 .d_up = d_attended,
                                 .activation = Activation::kSigmoid});
    }
    const QkvColumns columns(apart.qkv, *this);
    const QkvColumns gradients(d_apart.qkv, *this);
    const Matrix d_key = gradients.Key(gradients.query_key);
    const Matrix d_value = value_norm ? context.AllocateLike(gradients.value) : gradients.value;
    const RotaryActivations rotated =
        rotary.Forward(context, columns.query_key, saved.layout.positions);
    const auto [key, value] =
        FinishKeysAndValues(context, *this, columns, saved.donated, rotated.output);
    const PrefixKv& shared = saved.layout.shared;
    const AttentionBackwardOp op = {
        .query = columns.Query(rotated.output),
        .key = shared.Spread(context, key),
        .value = shared.Spread(context, value),
        .query_offsets = saved.layout.query_offsets,
        .key_offsets = saved.layout.key_offsets,
        .output = saved.attended,
        .log_sum_exp = saved.log_sum_exp,
        .d_output = d_attended,
        .d_query = gradients.Query(gradients.query_key),
        .d_key = shared.RoomToSpread(context, has_keys ? d_key : key),
        .d_value = shared.RoomToSpread(context, has_keys ? d_value : value),
        .settings = ForBatch(settings, dropout, saved.layout)};
    context.Run(op);
    if (has_keys) {
      shared.Collect(context, op.d_key, d_key);
      shared.Collect(context, op.d_value, d_value);
      AddBorrowersGradient(context, d_donated.key, d_key);
      AddBorrowersGradient(context, d_donated.value, d_value);
    } else {
      shared.AddTo(context, op.d_key, d_donated.key);
      shared.AddTo(context, op.d_value, d_donated.value);
    }
    rotary.Backward(context, rotated, gradients.query_key);
    if (value_norm) {
      ForEachValueNorm(context, rotary, columns.value, [&](const RmsNormOp& of_head, int64_t col) {
        context.Run(RmsNormBackwardOp{.input = of_head.input,
                                      .weight = of_head.weight,
                                      .d_output = d_value.Cols(col, of_head.input.cols),
                                      .d_input = gradients.value.Cols(col, of_head.input.cols),
                                      .norm = of_head.norm,
                                      .accumulate = values_are_keys});
      });
    }
    d_apart.PutBack(context);
  }
  return qkv.Backward(context, saved.qkv, d_qkv, d_input);
}

}  // namespace lapidary
