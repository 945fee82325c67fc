#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>

#include "evals/perplexity.h"
#include "evals/task.h"
#include "train/data/dataset.h"
#include "train/learner.h"
#include "train/recipe.h"
#include "train/sample.h"

namespace lapidary {

// Nothing here changes the weights that a run ends with.
struct LoopOptions {
  std::optional<int64_t> save_every;  // In steps. By default, every five minutes.
  std::optional<int64_t> eval_every;  // In steps, or 0 for only at the end. By default, five times.
  // Asked after each step, with the number done. On true, the loop saves and returns.
  std::function<bool(int64_t)> should_stop;
};

struct TrainingData {
  const Dataset& train;
  const Dataset& validation;  // May be empty.
  // Each is used whenever the validation loss is measured.
  const Task* task = nullptr;
  const Sample* sample = nullptr;
};

struct Evaluation {
  std::optional<Score> validation;
  std::optional<Accuracy> task;
  std::optional<Completion> sample;  // Only the lead has it.
};

struct LoopResult {
  int64_t steps_done = 0;
  Evaluation last;  // After the recipe's last step.
};

class RunMonitor;

// Collective. Nothing if the data is empty.
std::optional<Score> Validate(const Learner& learner, const Dataset& data);

// Runs the recipe's steps after `steps_done`. Only the lead has a monitor.
LoopResult RunTrainingLoop(Learner& learner, const Recipe& recipe, const TrainingData& data,
                           int64_t steps_done, const std::filesystem::path& checkpoints,
                           RunMonitor* monitor, const LoopOptions& options);

}  // namespace lapidary
