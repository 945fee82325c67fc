#pragma once

#include <optional>

#include "train/run/examination.h"
#include "util/error.h"

// How a run finds out that it has made its model worse. Both functions are collective.
namespace lapidary {

// Training has spoilt the weights, so the run's checkpoints must not pass for its model.
class RuinError : public Error {
 public:
  using Error::Error;
};

struct Losses {
  double training = 0;  // On a few examples.
  std::optional<double> validation;
};

// `evaluation` is of the learner's weights, here and below.
Losses MeasureLosses(const Learner& learner, const Dataset& train, const Evaluation& evaluation);

// Throws, with the likely cause, if the loss is over a tenth worse than at the `start`. With
// `keep_last`, a validation loss that has suffered alone is accepted.
void RefuseRuin(const Learner& learner, const Dataset& train, const Evaluation& evaluation,
                const Losses& start, double learning_rate, bool keep_last);

}  // namespace lapidary
