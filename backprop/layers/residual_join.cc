#include "backprop/layers/residual_join.h"

namespace lapidary {

ResidualJoin ResidualJoin::Declare(ParameterStore& store, const ModelConfig& config,
                                   const std::string& name) {
  return {.post_norm = config.post_norms ? store.AddNorm(name, config.width) : Weight{},
          .norm = config.norm(),
          .dropout = Dropout::At(name)};
}

ResidualJoinActivations ResidualJoin::Forward(Context& context, const Matrix& residual,
                                              const Matrix& branch, const Matrix& output,
                                              const DropoutState& dropout_state) const {
  if (dropout.Acts(dropout_state)) {
    const Arena::Scope scope(context.arena());
    const Matrix kept = context.AllocateLike(post_norm.present() ? residual : branch);
    if (post_norm.present())
      context.Run(
          RmsNormOp{.input = branch, .weight = post_norm.value, .output = kept, .norm = norm});
    dropout.Apply(context, dropout_state, post_norm.present() ? kept : branch, kept);
    context.Run(AddOp{.input = kept, .residual = residual, .output = output});
  } else if (post_norm.present()) {
    context.Run(RmsNormOp{.input = branch,
                          .weight = post_norm.value,
                          .residual = residual,
                          .output = output,
                          .norm = norm});
  } else {
    context.Run(AddOp{.input = branch, .residual = residual, .output = output});
  }
  return {.branch = branch, .output = output, .dropout_state = dropout_state};
}

Matrix ResidualJoin::Backward(Context& context, const ResidualJoinActivations& saved,
                              const Matrix& d_output) const {
  const Matrix d_branch = context.AllocateLike(saved.branch);
  const Arena::Scope scope(context.arena());
  Matrix d_kept = d_output;
  if (dropout.Acts(saved.dropout_state)) {
    d_kept = context.AllocateLike(d_output);
    dropout.Apply(context, saved.dropout_state, d_output, d_kept);
  }
  if (post_norm.present()) {
    context.Run(RmsNormBackwardOp{.input = saved.branch,
                                  .weight = post_norm.value,
                                  .d_output = d_kept,
                                  .d_input = d_branch,
                                  .d_weight = post_norm.gradient,
                                  .norm = norm});
  } else {
    context.Run(ConvertOp{.input = d_kept, .output = d_branch});
  }
  return d_branch;
}

}  // namespace lapidary
