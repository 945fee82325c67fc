#include "backprop/layers/residual_join.h"

namespace lapidary {

ResidualJoin ResidualJoin::Declare(ParameterStore& store, const ModelConfig& config,
                                   const Names& names) {
  return {.post_norm = config.post_norms ? store.AddNorm(names.post_norm, config.width) : Weight{},
          .scale = names.scale.empty()
                       ? Weight{}
                       : store.AddMatrix(names.scale, 1, 1, Parameter::Kind::kScale),
          .next_norm =
              names.next_norm.empty() ? Weight{} : store.AddNorm(names.next_norm, config.width),
          .norm = config.norm(),
          .dropout = Dropout::At(names.post_norm)};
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
  if (is_fused()) {
    context.Run(join);
  } else {
    const Matrix& stream = output.residual;
    context.Run(join.branch_weight.present()
                    ? AnyOp(join.OfBranch())
                    : AddOp{.input = join.branch, .residual = residual, .output = stream});
    if (scale.present())
      context.Run(ScaleOp{.input = stream, .factor = scale.value, .output = stream});
    context.Run(next_norm.present() ? AnyOp(join.OfStream())
                                    : ConvertOp{.input = stream, .output = output.normed});
  }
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
  const bool drops = dropout.Acts(saved.dropout_state);
  if (is_fused() && !drops) {
    context.Run(join);
    return d_branch;
  }
  const Arena::Scope scope(context.arena());
  const Matrix& d_stream = d_output.residual;
  context.Run(next_norm.present()
                  ? AnyOp(join.OfStream())
                  : AddOp{.input = d_output.normed, .residual = d_stream, .output = d_stream});
  if (scale.present())
    context.Run(ScaleOp{.input = d_stream, .factor = scale.value, .output = d_stream});
  RmsNormBackwardOp of_branch = join.OfBranch();
  if (drops) {
    of_branch.d_output = context.AllocateLike(d_stream);
    dropout.Apply(context, saved.dropout_state, d_stream, of_branch.d_output);
  }
  if (post_norm.present()) {
    context.Run(of_branch);
  } else {
    context.Run(ConvertOp{.input = of_branch.d_output, .output = d_branch});
  }
  return d_branch;
}

}  // namespace lapidary
