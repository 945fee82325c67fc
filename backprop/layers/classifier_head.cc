#include "backprop/layers/classifier_head.h"

namespace lapidary {

ClassifierHead ClassifierHead::Declare(ParameterStore& store, const ModelConfig& config) {
  return {.weight = store.AddMatrix(kScoreName, std::ssize(config.classifier.labels), config.width,
                                    Parameter::Kind::kScore)};
}

std::vector<double> ClassifierHead::Forward(Context& context, const Matrix& hidden) const {
  const Arena::Scope scope(context.arena());
  const Context::Multiplying in_floats(context, context.dtype());
  const Matrix logits = context.Allocate(context.wide(), hidden.rows, weight.value.rows);
  context.Run(MatmulOp{.a = hidden, .b = weight.value, .c = logits, .transpose_b = true});
  return context.Download<double>(logits);
}

Matrix ClassifierHead::Backward(Context& context, const Matrix& hidden,
                                const std::vector<double>& d_logits) const {
  const Matrix d_hidden = context.AllocateLike(hidden);
  const Arena::Scope scope(context.arena());
  const Context::Multiplying in_floats(context, context.dtype());
  const Matrix d_output = context.Allocate(context.dtype(), hidden.rows, weight.value.rows);
  context.Upload(ViewAs(d_logits, d_output.rows, d_output.cols), d_output);
  context.Run(MatmulOp{.a = d_output, .b = weight.value, .c = d_hidden});
  weight.AddGradient(context, d_output, hidden);
  return d_hidden;
}

}  // namespace lapidary
