#include "backprop/layers/linear.h"

namespace lapidary {

Linear Linear::Declare(ParameterStore& store, const std::vector<ParameterStore::Part>& parts,
                       int64_t in, bool has_bias) {
  return {.weight = store.AddStacked(parts, in, Parameter::Kind::kMatrix),
          .bias = has_bias ? store.AddBiases(parts) : Weight{},
          .lora = Lora::Declare(store, parts, in)};
}

LinearActivations Linear::Forward(Context& context, const Matrix& input,
                                  const DropoutState& dropout_state) const {
  LinearActivations saved = Allocate(context, input.rows, dropout_state);
  saved.input = input;
  Compute(context, input, saved);
  return saved;
}

LinearActivations Linear::Allocate(Context& context, int64_t tokens,
                                   const DropoutState& dropout_state) const {
  return {
      .output = context.Allocate(context.dtype(), tokens, weight.value.rows),
      .lora = lora.a.present() ? lora.Allocate(context, tokens, dropout_state) : LoraActivations{}};
}

void Linear::Compute(Context& context, const Matrix& input, const LinearActivations& saved) const {
  context.Run(MatmulOp{
      .a = input, .b = weight.value, .bias = bias.value, .c = saved.output, .transpose_b = true});
  if (lora.a.present()) lora.Forward(context, input, saved.lora, saved.output);
}

Matrix Linear::Backward(Context& context, const LinearActivations& saved, const Matrix& d_output,
                        Matrix d_input) const {
  if (!d_input.present()) d_input = context.AllocateLike(saved.input);
  const Arena::Scope scope(context.arena());
  AddGradients(context, saved, d_output, Propagate(context, saved, d_output, d_input));
  return d_input;
}

Matrix Linear::Propagate(Context& context, const LinearActivations& saved, const Matrix& d_output,
                         const Matrix& d_input, double sparse_error) const {
  context.Run(
      MatmulOp{.a = d_output, .b = weight.value, .c = d_input, .sparse_error = sparse_error});
  return lora.a.present() ? lora.Propagate(context, saved.lora, d_output, d_input) : Matrix{};
}

void Linear::AddGradients(Context& context, const LinearActivations& saved, const Matrix& d_output,
                          const Matrix& d_bottleneck) const {
  if (lora.a.present()) lora.AddGradients(context, saved.input, saved.lora, d_output, d_bottleneck);
  weight.AddGradient(context, d_output, saved.input);
  if (bias.gradient.present()) context.Run(SumRowsOp{.input = d_output, .total = bias.gradient});
}

}  // namespace lapidary
