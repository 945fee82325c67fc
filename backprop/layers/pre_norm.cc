#include "backprop/layers/pre_norm.h"

namespace lapidary {

PreNorm PreNorm::Declare(ParameterStore& store, const ModelConfig& config,
                         const std::string& name) {
  return {.weight = store.AddNorm(name, config.width), .norm = config.norm()};
}

PreNormActivations PreNorm::Forward(Context& context, const Matrix& residual) const {
  const Matrix output = context.Allocate(context.dtype(), residual.rows, residual.cols);
  context.Run(RmsNormOp{.input = residual, .weight = weight.value, .output = output, .norm = norm});
  return {.residual = residual, .output = output};
}

void PreNorm::Backward(Context& context, const PreNormActivations& saved, const Matrix& d_output,
                       const Matrix& d_residual) const {
  context.Run(RmsNormBackwardOp{.input = saved.residual,
                                .weight = weight.value,
                                .d_output = d_output,
                                .d_input = d_residual,
                                .d_weight = weight.gradient,
                                .norm = norm,
                                .accumulate = true});
}

}  // namespace lapidary
