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

inline constexpr double kSecondsBetweenSaves = 300;

// The last of them follows the last step.
int64_t DefaultValidations(const LoopOptions& options);
int64_t StepsBetweenEvaluations(const LoopOptions& options, int64_t steps);

struct LoopResult {
  int64_t steps_done = 0;
  bool finished = false;           // It reached the planned last step, or stopped early.
  std::optional<Evaluation> last;  // If this call measured the weights that it finished with.
};

class Pacer;
class RunMonitor;

// Where the loop keeps what it makes.
struct LoopOutputs {
  std::filesystem::path checkpoints;
  BestModel& best;  // It is not offered the planned last step, which has a checkpoint anyway.
  RunMonitor* monitor = nullptr;  // Only the main rank has one.
  bool save_samples = false;
};

// The steps whose lines metrics.jsonl must keep when a run resumes from that checkpoint.
int64_t StepsLogged(const CheckpointLabel& start);

// Runs the planned steps after those of `start`. It asks `is_interrupted` often, which once true
// must stay so. The loop then drops all but the step under way, saves and returns. A `pacer`
// replaces the planned length with its own.
LoopResult RunTrainingLoop(Learner& learner, const Hyperparameters& hyperparameters,
                           const TrainingData& data, const CheckpointLabel& start,
                           const LoopOutputs& outputs, const LoopOptions& options,
                           const std::function<bool()>& is_interrupted, Pacer* pacer);

}  // namespace lapidary
