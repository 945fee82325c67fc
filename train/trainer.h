#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "evals/perplexity.h"
#include "evals/task.h"
#include "train/data/dataset.h"
#include "train/learner.h"
#include "train/recipe.h"

namespace lapidary {

// Nothing here changes the weights that a run ends with.
struct LoopOptions {
  std::optional<int64_t> save_every;  // In steps. By default, every five minutes.
  std::optional<int64_t> eval_every;  // In steps, or 0 for only at the end. By default, five times.
  // Asked after each step, with the number done. On true, the loop saves and returns.
  std::function<bool(int64_t)> should_stop;
};

class RunFolder;

struct TrainingData {
  const Dataset& train;
  const Dataset& validation;   // May be empty.
  const Task* task = nullptr;  // Run whenever the validation loss is measured.
};

struct LoopResult {
  int64_t steps_done = 0;
  std::optional<Score> validation;  // After the recipe's last step.
  std::optional<Accuracy> task;
};

// Collective. Nothing if the data is empty.
std::optional<Score> Validate(const Learner& learner, const Dataset& data);

// Runs the recipe's steps after `steps_done`, writing metrics.jsonl and checkpoints/ in `folder`.
LoopResult RunTrainingLoop(Learner& learner, const Recipe& recipe, const TrainingData& data,
                           int64_t steps_done, const RunFolder& folder, const LoopOptions& options);

}  // namespace lapidary
