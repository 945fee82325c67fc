#include "backprop/layers/per_layer_gate.h"

namespace lapidary {

PerLayerGate PerLayerGate::Declare(ParameterStore& store, const ModelConfig& config,
                                   const std::string& prefix) {
  const int64_t size = config.per_layer_input_size;
  return {.gate = Linear::Declare(store, {{.name = prefix + "input_gate", .size = size}},
                                  config.width, /*has_bias=*/false),
          .projection =
              Linear::Declare(store, {{.name = prefix + "input_projection", .size = config.width}},
                              size, /*has_bias=*/false),
          .activation = config.activation};
}

PerLayerGateActivations PerLayerGate::Forward(Context& context, const Matrix& input,
                                              const Matrix& own_input,
                                              const DropoutState& dropout_state) const {
  PerLayerGateActivations saved = {.gate = gate.Forward(context, input, dropout_state),
                                   .own_input = own_input};
  const Matrix gated = context.AllocateLike(own_input);
  context.Run(GateOp{
      .gate = saved.gate.output, .up = own_input, .output = gated, .activation = activation});
  saved.projection = projection.Forward(context, gated, dropout_state);
  return saved;
}

Matrix PerLayerGate::Backward(Context& context, const PerLayerGateActivations& saved,
                              const Matrix& d_output, const Matrix& d_input) const {
  const GateBackwardOp op = {.gate = saved.gate.output,
                             .up = saved.own_input,
                             .d_output = projection.Backward(context, saved.projection, d_output),
                             .d_gate = context.AllocateLike(saved.own_input),
                             .d_up = context.AllocateLike(saved.own_input),
                             .activation = activation};
  context.Run(op);
  gate.Backward(context, saved.gate, op.d_gate, d_input);
  return op.d_up;
}

}  // namespace lapidary
