#pragma once

#include <functional>
#include <optional>

#include "evals/tasks/perplexity.h"
#include "evals/tasks/task.h"
#include "train/data/dataset.h"
#include "train/run/sample.h"
#include "train/step/learner.h"

// How a model is measured between its steps. Every function here is collective.
namespace lapidary {

struct TrainingData {
  const Dataset& train;
  const Dataset& validation;      // May be empty.
  int64_t validation_stride = 1;  // One in so many of its examples is scored.
  // Each is used whenever the validation loss is measured.
  const Task* task = nullptr;
  const Sample* sample = nullptr;
};

struct Evaluation {
  std::optional<Score> validation;
  std::optional<Accuracy> task;
  std::optional<Completion> sample;  // Only the main rank has it.
};

// Gives nothing if `is_interrupted` says so on any rank. The task and the sample must obey it too.
std::optional<Evaluation> Evaluate(const Learner& learner, const TrainingData& data,
                                   const std::function<bool()>& is_interrupted);

// The loss on a few examples, which are spread over the data and always the same.
double ProbeLoss(const Learner& learner, const Dataset& data);

}  // namespace lapidary
