#include "backprop/linear.h"

namespace lapidary {

Linear Linear::Declare(ParameterStore& store, const std::vector<ParameterStore::Part>& parts,
                       int64_t in, bool has_bias) {
  return {.weight = store.AddStacked(parts, in, Parameter::Kind::kMatrix),
          .bias = has_bias ? store.AddBiases(parts) : Weight{},
          .lora = Lora::Declare(store, parts, in)};
}

LinearActivations Linear::Forward(Context& context, const Matrix& input, const Noise& noise) const {
  LinearActivations saved = {
      .input = input, .output = context.Allocate(input.dtype, input.rows, weight.value.rows)};
  context.Run(MatmulOp{
      .a = input, .b = weight.value, .bias = bias.value, .c = saved.output, .transpose_b = true});
  if (lora.a.present()) saved.lora = lora.Forward(context, input, noise, saved.output);
  return saved;
}

Matrix Linear::Backward(Context& context, const LinearActivations& saved,
                        const Matrix& d_output) const {
  weight.AddGradient(context, d_output, saved.input);
  if (bias.gradient.present()) {  // The sum of d_output's rows.
    const Arena::Scope scope(context.arena());
    const Matrix ones = context.Allocate(d_output.dtype, 1, d_output.rows);
    context.Run(FillOp{.output = ones, .value = 1});
    context.Run(MatmulOp{.a = ones, .b = d_output, .c = bias.gradient, .accumulate = true});
  }
  const Matrix d_input = context.AllocateLike(saved.input);
  context.Run(MatmulOp{.a = d_output, .b = weight.value, .c = d_input});
  if (lora.a.present()) lora.Backward(context, saved.lora, d_output, d_input);
  return d_input;
}

}  // namespace lapidary
