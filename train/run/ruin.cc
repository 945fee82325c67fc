#include "train/run/ruin.h"

#include <string>

#include "util/error.h"

namespace lapidary {
namespace {

bool IsWorse(double loss, double start) { return loss > 1.1 * start; }

std::string DescribeChange(const char* kind, double start, double end) {
  return Format(
      "training made the model worse, so none is saved: its {} loss went from {:.4f} to {:.4f}",
      kind, start, end);
}

}  // namespace

Losses MeasureLosses(const Learner& learner, const Dataset& train, const Evaluation& evaluation) {
  Losses losses = {.training = ProbeLoss(learner, train)};
  if (evaluation.validation) losses.validation = evaluation.validation->loss();
  return losses;
}

void RefuseRuin(const Learner& learner, const Dataset& train, const Evaluation& evaluation,
                const Losses& start, double learning_rate, bool keep_last) {
  // A new head knows nothing, so there is nothing to lose, and a short run may well do worse.
  if (learner.shape().config.classifier.present()) return;
  std::string validation_change;
  if (start.validation && evaluation.validation) {
    const double loss = evaluation.validation->loss();
    if (!IsWorse(loss, *start.validation)) return;
    validation_change = DescribeChange("validation", *start.validation, loss);
  }
  const double training = ProbeLoss(learner, train);
  Require<RuinError>(
      !IsWorse(training, start.training),
      "{}. The rate is likely too high: start again in a new --out, with a lower --lr than {:g}",
      validation_change.empty() ? DescribeChange("training", start.training, training)
                                : validation_change,
      learning_rate);
  Require<RuinError>(
      validation_change.empty() || keep_last,
      "{}. The training loss did not suffer, so either the model has overfitted, or the "
      "validation data is unlike the training data. Start again in a new --out, with more data "
      "or fewer --epochs, or add --keep-last to save the last model anyway",
      validation_change);
}

}  // namespace lapidary
