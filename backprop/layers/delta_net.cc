#include "backprop/layers/delta_net.h"

namespace lapidary {
namespace {

// Each of these takes the input layer's output, or the columns of it that come before z.
Matrix QkvOf(const Matrix& all, const DeltaHeads& heads) { return all.Cols(0, heads.input_cols()); }
Matrix GatesOf(const Matrix& all, const DeltaHeads& heads) {
  return all.Cols(heads.input_cols(), 2 * heads.value_heads);
}
Matrix BeforeZ(const Matrix& all, const DeltaHeads& heads) {
  return all.Cols(0, all.cols - heads.output_cols());
}
Matrix ZOf(const Matrix& all, const DeltaHeads& heads) {
  return all.Cols(all.cols - heads.output_cols(), heads.output_cols());
}

// Without padding, so that it can also be seen with a row for each head.
Matrix AllocateHeads(Context& context, int64_t tokens, const DeltaHeads& heads) {
  return context.arena().Allocate(context.dtype(), tokens, heads.output_cols());
}
Matrix ByHead(const Matrix& dense, const DeltaHeads& heads) {
  return Matrix::Dense(dense.data, dense.dtype, dense.rows * heads.value_heads, heads.value_size);
}

Matrix NormalizeHeads(Context& context, const DeltaNet& layer, const Matrix& read) {
  const Matrix normed = AllocateHeads(context, read.rows, layer.heads);
  context.Run(RmsNormOp{.input = ByHead(read, layer.heads),
                        .weight = layer.head_norm.value,
                        .output = ByHead(normed, layer.heads),
                        .norm = layer.norm});
  return normed;
}

void ReadStates(Context& context, const DeltaNet& layer, const DeltaNetActivations& saved,
                const TokenLayout& layout, const LayerState& cache) {
  const Arena::Scope scope(context.arena());
  const Histories& histories = saved.histories;
  const DeltaHeads& heads = layer.heads;
  const Matrix rows = histories.shared.Spread(context, BeforeZ(saved.input.output, heads));
  const DeltaRuleOp op = {
      .input = cache.present()
                   ? layer.filter.Continue(context, QkvOf(rows, heads), cache)
                   : layer.filter.Forward(context, QkvOf(rows, heads), histories.positions),
      .gates = GatesOf(rows, heads),
      .log_rate = layer.log_rate.value,
      .step_bias = layer.step_bias.value,
      .offsets = cache.present() ? layout.query_offsets : histories.offsets,
      .output = histories.shared.RoomToSpread(context, saved.read),
      .states = cache.states,
      .state_rows = cache.slots,
      .heads = heads};
  context.Run(op);
  if (histories.own.present())
    context.Run(GatherOp{.table = op.output, .indices = histories.own.rows, .output = saved.read});
}

// Writes the gradient of the input layer's columns before z.
void ReadStatesBackward(Context& context, const DeltaNet& layer, const DeltaNetActivations& saved,
                        const Matrix& d_read, const Matrix& d_own) {
  const Arena::Scope scope(context.arena());
  const Histories& histories = saved.histories;
  const DeltaHeads& heads = layer.heads;
  const Matrix d_rows = histories.shared.RoomToSpread(context, d_own);
  {
    const Arena::Scope inner(context.arena());
    const Matrix rows = histories.shared.Spread(context, BeforeZ(saved.input.output, heads));
    const DeltaRuleBackwardOp op = {
        .input = layer.filter.Forward(context, QkvOf(rows, heads), histories.positions),
        .gates = GatesOf(rows, heads),
        .log_rate = layer.log_rate.value,
        .step_bias = layer.step_bias.value,
        .offsets = histories.offsets,
        .d_output = histories.AmongCopies(context, d_read),
        .d_input = context.AllocateLike(QkvOf(rows, heads)),
        .d_gates = GatesOf(d_rows, heads),
        .d_log_rates = context.Allocate(context.wide(), rows.rows, heads.value_heads),
        .heads = heads,
        .longest = histories.longest};
    context.Run(op);
    if (layer.log_rate.gradient.present()) {
      context.Run(SumRowsOp{.input = op.d_log_rates, .total = layer.log_rate.gradient});
      context.Run(SumRowsOp{.input = op.d_gates.Cols(heads.value_heads, heads.value_heads),
                            .total = layer.step_bias.gradient});
    }
    layer.filter.Backward(context, QkvOf(rows, heads), histories.positions, op.d_input,
                          QkvOf(d_rows, heads));
  }
  histories.shared.Collect(context, d_rows, d_own);
}

}  // namespace

DeltaNet DeltaNet::Declare(ParameterStore& store, const ModelConfig& config,
                           const std::string& prefix) {
  const DeltaHeads& heads = config.delta_heads;
  const auto add_rate = [&](const char* name) {
    return store.AddMatrix(prefix + name, 1, heads.value_heads, Parameter::Kind::kRate);
  };
  return {.input = Linear::Declare(store,
                                   {{.name = prefix + "qkv", .size = heads.input_cols()},
                                    {.name = prefix + "strength", .size = heads.value_heads},
                                    {.name = prefix + "decay", .size = heads.value_heads},
                                    {.name = prefix + "output_gate", .size = heads.output_cols()}},
                                   config.width, /*has_bias=*/false),
          .filter =
              Filter::Declare(store, config, prefix + "filter", heads.input_cols(), /*silu=*/true),
          .log_rate = add_rate("log_rate"),
          .step_bias = add_rate("step_bias"),
          .head_norm = store.AddNorm(prefix + kHeadNorm, heads.value_size),
          .projection =
              Linear::Declare(store, {{.name = prefix + "delta_output", .size = config.width}},
                              heads.output_cols(), /*has_bias=*/false),
          .heads = heads,
          .norm = {.epsilon = config.norm_epsilon}};
}

DeltaNetActivations DeltaNet::Forward(Context& context, const Matrix& normed,
                                      const TokenLayout& layout, const Histories& histories,
                                      const LayerState& cache) const {
  DeltaNetActivations saved = {
      .histories = histories,
      .input = input.Forward(context, normed, layout.dropout_state),
      .read = AllocateHeads(context, normed.rows, heads),
      .projection = projection.Allocate(context, normed.rows, layout.dropout_state)};
  ReadStates(context, *this, saved, layout, cache);
  const Arena::Scope scope(context.arena());
  const GateOp op = {.gate = ZOf(saved.input.output, heads),
                     .up = NormalizeHeads(context, *this, saved.read),
                     .output = context.AllocateLike(saved.read),
                     .activation = Activation::kSilu};
  context.Run(op);
  projection.Compute(context, op.output, saved.projection);
  return saved;
}

Matrix DeltaNet::Backward(Context& context, const DeltaNetActivations& saved,
                          const Matrix& d_output, const Matrix& d_input) const {
  const Matrix d_all = context.AllocateLike(saved.input.output);
  const Matrix d_read = AllocateHeads(context, d_all.rows, heads);
  {
    const Arena::Scope scope(context.arena());
    const Matrix d_gated = context.AllocateLike(saved.read);
    const Matrix d_bottleneck = projection.Propagate(context, saved.projection, d_output, d_gated);
    LinearActivations saved_projection = saved.projection;
    saved_projection.input = d_gated;  // In place of its gradient.
    const GateBackwardOp op = {.gate = ZOf(saved.input.output, heads),
                               .up = NormalizeHeads(context, *this, saved.read),
                               .d_output = d_gated,
                               .d_gate = ZOf(d_all, heads),
                               .d_up = AllocateHeads(context, d_all.rows, heads),
                               .output = saved_projection.input,
                               .activation = Activation::kSilu};
    context.Run(op);
    projection.AddGradients(context, saved_projection, d_output, d_bottleneck);
    context.Run(RmsNormBackwardOp{.input = ByHead(saved.read, heads),
                                  .weight = head_norm.value,
                                  .d_output = ByHead(op.d_up, heads),
                                  .d_input = ByHead(d_read, heads),
                                  .d_weight = head_norm.gradient,
                                  .norm = norm});
  }
  ReadStatesBackward(context, *this, saved, d_read, BeforeZ(d_all, heads));
  return input.Backward(context, saved.input, d_all, d_input);
}

}  // namespace lapidary
