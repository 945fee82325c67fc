#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "evals/tasks/answers.h"
#include "evals/tasks/perplexity.h"
#include "train/data/dataset.h"
#include "train/step/learner.h"
#include "util/io/json.h"

namespace lapidary {

// What a run gives its guide. All of it outlives the guide.
struct GuideInputs {
  Backend& backend;
  DType dtype;
  ProcessGroup& ranks;
  const ModelConfig& config;
  const Dataset& train;
  const Dataset& validation;
  std::filesystem::path cache;  // A folder that all ranks share, and that a resume may find again.
  uint64_t request;             // A fingerprint of the run's model, data and options.
  Json& findings;               // Kept in the run's record, and given back on a resume.
  std::function<bool()> is_interrupted;

  int64_t longest() const { return std::max(train.longest(), validation.longest()); }
};

// Gives an objective what it needs beyond the data's tokens: a teacher's or a reference's scores,
// or the model's own replies and their rewards.
class Guide {
 public:
  struct Lesson {
    std::vector<Example> examples;
    WatchedFigures figures;
  };
  struct Validation {
    std::optional<Score> loss;  // Its tokens are whatever the objective takes the mean over.
    WatchedFigures figures;
    std::optional<Answers> answers;
  };

  Guide() = default;
  virtual ~Guide() = default;
  Guide(const Guide&) = delete;
  Guide& operator=(const Guide&) = delete;

  // For the start of the run's log.
  virtual std::string Describe() const = 0;
  // Sets the objective, and whatever else it takes memory for.
  virtual void Shape(StepShape& shape) const = 0;
  // That a step has for each of the data's windows.
  virtual int64_t examples_per_draw() const { return 1; }
  // Whether the run's usual validation, of each token's loss, gives way to Validate.
  virtual bool validates() const { return true; }

  // These two are collective. The first makes a step, counted from 0 among so many `steps`. It
  // depends on nothing but its arguments, and throws Stopped on every rank if it is interrupted.
  virtual Lesson Prepare(const Learner& learner, int64_t step, int64_t steps,
                         const Batching& batching) = 0;
  // On one in `stride` of the validation data's windows. Empty if it is interrupted.
  virtual Validation Validate(const Learner& /*learner*/, int64_t /*stride*/) { return {}; }
};

}  // namespace lapidary
