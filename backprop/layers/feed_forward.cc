#include "backprop/layers/feed_forward.h"

namespace lapidary {
namespace {

Matrix GateOf(const Matrix& gate_up) { return gate_up.Cols(0, gate_up.cols / 2); }
Matrix UpOf(const Matrix& gate_up) { return gate_up.Cols(gate_up.cols / 2, gate_up.cols / 2); }

}  // namespace

FeedForward FeedForward::Declare(ParameterStore& store, const ModelConfig& config,
                                 const LayerConfig& layer, const std::string& prefix) {
  const int64_t size = layer.feed_forward_size;
  const bool has_bias = config.feed_forward_bias;
  return {
      .gate_up = Linear::Declare(
          store, {{.name = prefix + "gate", .size = size}, {.name = prefix + "up", .size = size}},
          config.width, has_bias),
      .down =
          Linear::Declare(store, {{.name = prefix + "down", .size = config.width}}, size, has_bias),
      .activation = config.activation};
}

FeedForwardActivations FeedForward::Forward(Context& context, const Matrix& input,
                                            const DropoutState& dropout_state) const {
  FeedForwardActivations saved;
  saved.gate_up = gate_up.Forward(context, input, dropout_state);
  saved.down = down.Allocate(context, input.rows, dropout_state);
  const Arena::Scope scope(context.arena());
  const Matrix gated = context.AllocateLike(GateOf(saved.gate_up.output));
  context.Run(GateOp{.gate = GateOf(saved.gate_up.output),
                     .up = UpOf(saved.gate_up.output),
                     .output = gated,
                     .activation = activation});
  down.Compute(context, gated, saved.down);
  return saved;
}

Matrix FeedForward::Backward(Context& context, const FeedForwardActivations& saved,
                             const Matrix& d_output, const Matrix& d_input) const {
  const Matrix d_gated = context.AllocateLike(GateOf(saved.gate_up.output));
  const Matrix d_bottleneck = down.Propagate(context, saved.down, d_output, d_gated);
  LinearActivations saved_down = saved.down;
  saved_down.input = d_gated;  // In place of its gradient.
  const Matrix d_gate_up = context.AllocateLike(saved.gate_up.output);
  context.Run(GateBackwardOp{.gate = GateOf(saved.gate_up.output),
                             .up = UpOf(saved.gate_up.output),
                             .d_output = d_gated,
                             .d_gate = GateOf(d_gate_up),
                             .d_up = UpOf(d_gate_up),
                             .output = saved_down.input,
                             .activation = activation});
  down.AddGradients(context, saved_down, d_output, d_bottleneck);
  return gate_up.Backward(context, saved.gate_up, d_gate_up, d_input);
}

}  // namespace lapidary
