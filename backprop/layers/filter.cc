#include "backprop/layers/filter.h"

namespace lapidary {

Filter Filter::Declare(ParameterStore& store, const ModelConfig& config, const std::string& name,
                       int64_t channels, bool silu) {
  return {
      .weight = store.AddMatrix(name, channels, config.convolution_taps, Parameter::Kind::kFilter),
      .bias = config.convolution_bias && !silu
                  ? store.AddBiases({{{.name = name, .size = channels}}})
                  : Weight{},
      .silu = silu};
}

Matrix Filter::Forward(Context& context, const Matrix& input, const Matrix& positions) const {
  const Matrix output = context.AllocateLike(input);
  context.Run(ConvolutionOp{.input = input,
                            .weight = weight.value,
                            .bias = bias.value,
                            .positions = positions,
                            .output = output,
                            .silu = silu});
  return output;
}

Matrix Filter::Continue(Context& context, const Matrix& input, const LayerState& cache) const {
  const Matrix output = context.AllocateLike(input);
  const Arena::Scope scope(context.arena());
  const Matrix joined = context.Allocate(input.dtype, cache.positions.cols, input.cols);
  const Matrix kept = context.Allocate(input.dtype, cache.kept_rows.cols, input.cols);
  context.Run(GatherOp{.table = cache.inputs, .indices = cache.kept_rows, .output = kept});
  context.Run(ScatterOp{.input = kept, .indices = cache.first_rows, .table = joined});
  context.Run(ScatterOp{.input = input, .indices = cache.new_rows, .table = joined});
  context.Run(GatherOp{.table = joined, .indices = cache.last_rows, .output = kept});
  context.Run(ScatterOp{.input = kept, .indices = cache.kept_rows, .table = cache.inputs});
  context.Run(GatherOp{.table = Forward(context, joined, cache.positions),
                       .indices = cache.new_rows,
                       .output = output});
  return output;
}

void Filter::Backward(Context& context, const Matrix& input, const Matrix& positions,
                      const Matrix& d_output, const Matrix& d_input) const {
  context.Run(ConvolutionBackwardOp{.input = input,
                                    .weight = weight.value,
                                    .bias = bias.value,
                                    .positions = positions,
                                    .d_output = d_output,
                                    .d_input = d_input,
                                    .d_weight = weight.gradient,
                                    .silu = silu});
  if (bias.gradient.present()) context.Run(SumRowsOp{.input = d_output, .total = bias.gradient});
}

}  // namespace lapidary
