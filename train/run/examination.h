#pragma once

#include <functional>
#include <optional>

#include "evals/tasks/perplexity.h"
#include "evals/tasks/task.h"
#include "evals/tasks/task_figures.h"
#include "train/data/dataset.h"
#include "train/guides/guide.h"
#include "train/run/sample.h"
#include "train/step/learner.h"

// How a model is measured between its steps. Every function here is collective.
namespace lapidary {

// A run's task: questions, and a way to have the model answer them.
struct Examiner {
  // One that decodes. The learner must have been planned with the task's shape.
  static Examiner Of(Task task, AnswerKind kind, uint64_t fingerprint);

  AnswerKind kind = AnswerKind::kText;
  int64_t questions = 0;
  uint64_t fingerprint = 0;  // Tells a resume whether the questions are those that it began with.
  // Whether the questions are the validation examples, and each prediction also has its "loss".
  bool validates = false;
  // Asks those from `first` up to `end`, or fewer if the run is interrupted. It is not collective.
  std::function<void(const Learner&, int64_t first, int64_t end, const PredictionSink&)> ask;
};

struct TrainingData {
  const Dataset& train;
  const Dataset& validation;      // May be empty.
  int64_t validation_stride = 1;  // One in so many of its examples is scored.
  Guide* guide = nullptr;
  // Each is used whenever the validation loss is measured.
  const Examiner* task = nullptr;
  const Sample* sample = nullptr;

  bool is_validated_by_guide() const { return guide != nullptr && guide->validates(); }
};

struct Evaluation {
  std::optional<Score> validation;
  WatchedFigures figures;  // Of the validation data too.
  std::optional<TaskFigures> task;
  std::optional<Completion> sample;  // Only the main rank has it.
};

// Gives nothing if `is_interrupted` says so on any rank. The task and the sample must obey it too.
std::optional<Evaluation> Evaluate(const Learner& learner, const TrainingData& data,
                                   const std::function<bool()>& is_interrupted);

// The loss on a few examples, which are spread over the data and always the same.
double ProbeLoss(const Learner& learner, const Dataset& data);

}  // namespace lapidary
