#pragma once

#include "backprop/objectives/objective.h"

namespace lapidary {

// Pretraining and supervised fine-tuning: each scored token's cross-entropy, in nats. Every scored
// token of a step weighs the same, whichever example or micro-batch it falls in.
class NextTokenLoss final : public Objective {
 public:
  double Normalizer(std::span<const Example> examples) const override {
    return CountScoredInStep(examples);
  }

 private:
  int64_t CountLosses(const Batch& batch) const override { return std::ssize(batch.targets); }

  void Score(Context& context, const ObjectivePass& pass, const Matrix& losses) const override {
    pass.model.head().Forward(context, pass.trunk.batch, pass.trunk.hidden(), losses);
  }

  Matrix ScoreAndDifferentiate(Context& context, const ObjectivePass& pass, const Matrix& losses,
                               double loss_scale) const override {
    return pass.model.head().ForwardAndBackward(context, pass.trunk.batch, pass.trunk.hidden(),
                                                losses, loss_scale);
  }
};

}  // namespace lapidary
