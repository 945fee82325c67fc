#include "backprop/layers/residual_join.h"

namespace lapidary {

ResidualJoin ResidualJoin::Declare(ParameterStore& store, const ModelConfig& config,
                                   const std::string& name, const std::string& next_name) {
  return {.post_norm = config.post_norms ? store.AddNorm(name, config.width) : Weight{},
          .next_norm = store.AddNorm(next_name, config.width),
          .norm = config.norm(),
          .dropout = Dropout::At(name)};
}

ResidualJoinActivations ResidualJoin::Forward(Context& context, const Matrix& residual,
                                              const Matrix& branch, const Stream& output,
                                              const DropoutState& dropout_state) const {
  const Arena::Scope scope(context.arena());
  JoinOp join = {.branch = branch,
                 .branch_weight = post_norm.value,
                 .residual = residual,
                 .weight = next_norm.value,
                 .stream = output.residual,
                 .output = output.normed,
                 .norm = norm};
  if (dropout.Acts(dropout_state)) {  // It comes between the post-norm and the sum.
    const Matrix kept = context.AllocateLike(post_norm.present() ? residual : branch);
    if (post_norm.present())
      context.Run(
          RmsNormOp{.input = branch, .weight = post_norm.value, .output = kept, .norm = norm});
    dropout.Apply(context, dropout_state, post_norm.present() ? kept : branch, kept);
    join.branch = kept;
    join.branch_weight = {};
  }
  context.Run(join);
  return {.branch = branch, .output = output, .dropout_state = dropout_state};
}

Matrix ResidualJoin::Backward(Context& context, const ResidualJoinActivations& saved,
                              const Stream& d_output) const {
  const Matrix d_branch = context.AllocateLike(saved.branch);
  const JoinBackwardOp join = {.stream = saved.output.residual,
                               .weight = next_norm.value,
                               .branch = post_norm.present() ? saved.branch : Matrix{},
                               .branch_weight = post_norm.value,
                               .d_output = d_output.normed,
                               .d_stream = d_output.residual,
                               .d_branch = d_branch,
                               .d_weight = next_norm.gradient,
                               .d_branch_weight = post_norm.gradient,
                               .norm = norm};
  if (!dropout.Acts(saved.dropout_state)) {
    context.Run(join);
    return d_branch;
  }
  const Arena::Scope scope(context.arena());
  context.Run(join.OfStream());
  RmsNormBackwardOp of_branch = join.OfBranch();
  of_branch.d_output = context.AllocateLike(d_output.residual);
  dropout.Apply(context, saved.dropout_state, d_output.residual, of_branch.d_output);
  if (post_norm.present()) {
    context.Run(of_branch);
  } else {
    context.Run(ConvertOp{.input = of_branch.d_output, .output = d_branch});
  }
  return d_branch;
}

}  // namespace lapidary
