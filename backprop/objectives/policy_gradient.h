#pragma once

#include "backprop/objectives/reply_loss.h"

namespace lapidary {

// GRPO's loss on replies that the model has just sampled, each with its advantage A as its merit.
// With l a token's log-probability, ratio = exp(l - l when it was sampled), and d = the reference's
// l - l, each token has
//   loss = ratio (beta (e^d - d - 1) - A)        w = ratio (A + beta d)
// and all of a step's tokens weigh the same. Each sample serves one update, so the ratio is 1, and
// nothing needs clipping.
class PolicyGradientLoss final : public ReplyLoss {
 public:
  struct Settings {
    double beta = 0;
    double temperature = 1;  // At which the replies were sampled.
    // For finite differences, in which the ratio must move with the weights.
    bool holds_sampled_scores = false;
  };

  explicit PolicyGradientLoss(const Settings& settings)
      : ReplyLoss(settings.temperature), settings_(settings) {}

  RowShape frozen_row() const override { return {.cols = settings_.beta > 0 ? 1 : 0}; }
  bool Teaches(const Example& example) const override {
    return settings_.beta > 0 || example.guidance.merit != 0;
  }
  int64_t tallies() const override;
  WatchedFigures Watch(std::span<const double> sums) const override;
  double Normalizer(std::span<const Example> examples) const override {
    return CountScoredInStep(examples);
  }
  Matrix Prepare(Context& context, const Model& model, const Batch& batch) const override;

 private:
  void Weigh(std::span<const Reply> group, std::span<double> results) const override;
  bool WeightsDependOnScores() const override { return settings_.beta > 0; }

  Settings settings_;
};

// Of the replies to one prompt: (reward - mean) / (deviation + 1e-4), with the sample's deviation.
// Equal rewards give exact zeros.
std::vector<double> Advantages(std::span<const double> rewards);

}  // namespace lapidary
