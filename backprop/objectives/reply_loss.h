#pragma once

#include <span>
#include <vector>

#include "backprop/objectives/objective.h"

namespace lapidary {

// Each scored token's cross-entropy when the logits are divided by `temperature`: [1, scored],
// wide.
Matrix TokenLosses(Context& context, const Model& model, const ForwardPass& pass,
                   double temperature);

// A loss that is some function of the log-probabilities l of a group's scored tokens. The host
// works out w = -dLoss/dl, and the head then has the gradient of a cross-entropy with weights w.
// A reference model's TokenLosses, if the loss wants them, are each example's frozen rows.
class ReplyLoss : public Objective {
 public:
  struct Reply {
    const Guidance& guidance;
    std::span<const double> log_probabilities;
    // As they were when the pass was prepared, if Prepare gave TokenLosses. Otherwise the same.
    std::span<const double> old_log_probabilities;
    std::vector<double> reference_log_probabilities;  // Empty without a reference.
    std::span<double> weights;
  };

  explicit ReplyLoss(double temperature = 1) : temperature_(temperature) {}

  double temperature() const { return temperature_; }
  bool repeats_prompts() const final { return true; }

 private:
  // Writes the replies' weights, and the group's loss and tallies, which start as zeros.
  virtual void Weigh(std::span<const Reply> group, std::span<double> results) const = 0;
  virtual bool WeightsDependOnScores() const { return true; }

  int64_t CountLosses(const Batch& batch) const final {
    return std::ssize(batch.guidance) / group_size();
  }
  void Score(Context& context, const ObjectivePass& pass, const Matrix& losses) const final;
  Matrix ScoreAndDifferentiate(Context& context, const ObjectivePass& pass, const Matrix& losses,
                               double loss_scale) const final;
  // Writes `losses`, and `weights` if that is present.
  void WeighAll(Context& context, const Batch& batch, const Matrix& token_losses,
                const Matrix& old_token_losses, const Matrix& losses, const Matrix& weights) const;

  double temperature_;
};

// Of an example's scored tokens together, if its frozen rows are TokenLosses.
double FrozenLogProbability(const Guidance& guidance);

}  // namespace lapidary
