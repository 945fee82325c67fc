#include "backprop/objectives/objective.h"

#include "util/error.h"

namespace lapidary {

ObjectivePass Objective::Forward(Context& context, const Model& model, const Batch& batch,
                                 Keep keep) const {
  const Matrix prepared = Prepare(context, model, batch);
  return {.model = model,
          .batch = batch,
          .prepared = prepared,
          .trunk = model.Forward(context, batch, keep)};
}

Matrix Objective::Losses(Context& context, const ObjectivePass& pass) const {
  const Matrix losses = context.Allocate(context.wide(), 1 + tallies(), CountLosses(pass.batch));
  const Arena::Scope scope(context.arena());
  Score(context, pass, losses);
  return losses;
}

Matrix Objective::Backward(Context& context, const ObjectivePass& pass, double loss_scale,
                           const BackwardHooks& hooks) const {
  const Matrix losses = context.Allocate(context.wide(), 1 + tallies(), CountLosses(pass.batch));
  const auto make_d_hidden = [&] {
    return ScoreAndDifferentiate(context, pass, losses, loss_scale);
  };
  pass.model.Backward(context, pass.trunk, make_d_hidden, hooks);
  return losses;
}

double CountScoredInStep(std::span<const Example> examples) {
  int64_t scored = 0;
  for (const Example& example : examples) scored += CountScored(example);
  Require(scored > 0, "a training step needs at least one scored token");
  return static_cast<double>(scored);
}

}  // namespace lapidary
