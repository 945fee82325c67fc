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
                        double sparse_error) const {
  weight.AddGradient(context, d_output, saved.input);
  if (bias.gradient.present()) {  // The sum of d_output's rows.
    const Arena::Scope scope(context.arena());
    const Matrix ones = context.Allocate(d_output.dtype, 1, d_output.rows);
    context.Run(FillOp{.output = ones, .value = 1});
    context.Run(MatmulOp{.a = ones, .b = d_output, .c = bias.gradient, .accumulate = true});
  }
  const Matrix d_input = context.AllocateLike(saved.input);
  context.Run(
      MatmulOp{.a = d_output, .b = weight.value, .c = d_input, .sparse_error = sparse_error});
  if (lora.a.present()) lora.Backward(context, saved.input, saved.lora, d_output, d_input);
  return d_input;
}

}  // namespace lapidary
