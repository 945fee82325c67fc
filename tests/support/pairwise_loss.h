#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "backprop/objectives/objective.h"

namespace lapidary::testing {

// An objective that uses all that the next-token loss does not: groups, a reference pass, scores
// read back to the host, and weights of both signs. A pair's loss is log(1 + exp(margin)), where
// the margin is the first example's summed token losses less the second's. With adapters, each
// token's loss is taken relative to the base model's.
class PairwiseLoss final : public Objective {
 public:
  int64_t group_size() const override { return 2; }
  double Normalizer(std::span<const Example> examples) const override {
    return static_cast<double>(examples.size()) / 2;
  }

  Matrix Prepare(Context& context, const Model& model, const Batch& batch) const override {
    const Matrix reference = context.Allocate(context.wide(), 1, std::ssize(batch.targets));
    context.Run(FillOp{.output = reference});
    if (model.adapter_parameters().empty()) return reference;
    const Arena::Scope scope(context.arena());
    Batch without_dropout = batch;
    without_dropout.dropout_key.reset();
    const Model base = model.WithoutAdapters();
    const ForwardPass pass = base.Forward(context, without_dropout, Keep::kNothing);
    base.head().Forward(context, pass.batch, pass.hidden(), reference);
    return reference;
  }

 private:
  static constexpr double kBeta = 0.3;

  static int64_t ExampleAt(const Batch& batch, int32_t row) {
    const std::vector<int32_t>& offsets = batch.document_offsets;
    return std::ranges::upper_bound(offsets, row) - offsets.begin() - (batch.prefix > 0 ? 2 : 1);
  }
  static double Slope(int64_t example) { return example % 2 == 0 ? kBeta : -kBeta; }

  int64_t CountLosses(const Batch& batch) const override {
    return ExampleAt(batch, batch.document_offsets.back()) / 2;
  }

  // Writes the losses, and returns their sum's derivative by each token's loss.
  static std::vector<double> Weigh(Context& context, const ObjectivePass& pass,
                                   const Matrix& losses) {
    const auto own = context.Download<double>(pass.model.Losses(context, pass.trunk));
    const auto reference = context.Download<double>(pass.prepared);
    std::vector<double> margins(losses.cols);
    for (size_t token = 0; token < own.size(); ++token) {
      const int64_t example = ExampleAt(pass.batch, pass.batch.scored_rows[token]);
      margins.at(example / 2) += Slope(example) * (own[token] - reference[token]);
    }
    std::vector<double> weights(own.size());
    for (size_t token = 0; token < own.size(); ++token) {
      const int64_t example = ExampleAt(pass.batch, pass.batch.scored_rows[token]);
      weights[token] = Slope(example) / (1 + std::exp(-margins[example / 2]));
    }
    for (double& margin : margins) margin = std::log1p(std::exp(margin));
    context.Upload(ViewAs(margins, 1, losses.cols), losses);
    return weights;
  }

  void Score(Context& context, const ObjectivePass& pass, const Matrix& losses) const override {
    Weigh(context, pass, losses);
  }

  Matrix ScoreAndDifferentiate(Context& context, const ObjectivePass& pass, const Matrix& losses,
                               double loss_scale) const override {
    const std::vector<double> on_host = Weigh(context, pass, losses);
    const Matrix weights = context.AllocateLike(pass.prepared);
    context.Upload(ViewAs(on_host, 1, weights.cols), weights);
    return pass.model.head().ForwardAndBackward(context, pass.trunk.batch, pass.trunk.hidden(),
                                                context.AllocateLike(weights), loss_scale, weights);
  }
};

}  // namespace lapidary::testing
