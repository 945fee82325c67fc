#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>

#include "evals/checkpoint_file.h"
#include "train/run/best_model.h"
#include "train/run/examination.h"
#include "train/run/hyperparameters.h"

namespace lapidary {

// Nothing here changes the weights that a step ends with.
struct LoopOptions {
  std::optional<int64_t> save_every;  // In steps. By default, every five minutes.
  std::optional<int64_t> eval_every;  // In steps, or 0 for only at the end. By default, five times.
  // The run ends once this many validations in a row have been no better than the best.
  std::optional<int64_t> early_stopping;
  // Asked after each step, with the number done. On true, the loop validates if that is due, saves
  // and returns.
  std::function<bool(int64_t)> should_stop;
  // Asked often, and once true it must stay so. The loop then drops all but the step under way,
  // saves and returns.
  std::function<bool()> is_interrupted = [] { return false; };

  int64_t StepsBetweenEvaluations(int64_t steps) const;
};

struct LoopResult {
  int64_t steps_done = 0;
  bool finished = false;           // It reached the planned last step, or stopped early.
  std::optional<Evaluation> last;  // If this call measured the weights that it finished with.
};

class RunMonitor;

// Where the loop keeps what it makes.
struct LoopOutputs {
  std::filesystem::path checkpoints;
  BestModel& best;  // It is not offered the planned last step, which has a checkpoint anyway.
  RunMonitor* monitor = nullptr;  // Only the main rank has one.
  bool saves_samples = false;
};

// The steps whose lines metrics.jsonl must keep when a run resumes from that checkpoint.
int64_t StepsLogged(const CheckpointLabel& start);

// Runs the planned steps after those of `start`.
LoopResult RunTrainingLoop(Learner& learner, const Hyperparameters& hyperparameters,
                           const TrainingData& data, const CheckpointLabel& start,
                           const LoopOutputs& outputs, const LoopOptions& options);

}  // namespace lapidary
