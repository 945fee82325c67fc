#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backprop/objectives/objective.h"

namespace lapidary {

// What one example's logits z say: softmax(z) for one label, sigmoid(z) for several, and z itself
// for a number.
std::vector<double> Estimates(ClassifierKind kind, std::span<const double> logits);

// Returns the example's loss, and replaces its logits with their gradient. `answer` is as in
// Example. With y the answer and C logits, as in transformers:
//   one label   cross-entropy                          p - y
//   several     the mean of C binary cross-entropies   (p - y) / C
//   a number    (z - y)^2                              2 (z - y)
double DifferentiateAnswer(ClassifierKind kind, std::span<const float> answer,
                           std::span<double> logits);

// A classifier's loss on each example, whose last token is its one scored row.
class ClassificationLoss final : public Objective {
 public:
  double Normalizer(std::span<const Example> examples) const override {
    return static_cast<double>(examples.size());
  }

 private:
  int64_t CountLosses(const Batch& batch) const override { return std::ssize(batch.scored_rows); }
  void Score(Context& context, const ObjectivePass& pass, const Matrix& losses) const override;
  Matrix ScoreAndDifferentiate(Context& context, const ObjectivePass& pass, const Matrix& losses,
                               double loss_scale) const override;
};

// That for a classifier, and NextTokenLoss for any other model.
std::shared_ptr<const Objective> UsualObjective(const ModelConfig& config);

// The example that a classifier reads for these tokens, of which there is at least one.
Example ExampleToClassify(std::span<const int32_t> tokens, std::vector<float> answer = {});

}  // namespace lapidary
