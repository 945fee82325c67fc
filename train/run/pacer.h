#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "train/data/dataset.h"
#include "train/run/hyperparameters.h"
#include "train/step/learner.h"

namespace lapidary {

// The seconds since the command began.
using CommandClock = std::function<double()>;
CommandClock StartClock();

// Finds the length with which a run ends on time. The run's own first steps are timed, while its
// rate is still rising or constant, and so does not depend on the length. The length is then
// settled for good, before the first checkpoint, so that a resume needs no clock.
class Pacer {
 public:
  // In seconds.
  struct Budget {
    double end = 0;          // On the clock.
    double validation = 0;   // What each takes, with its task and sample.
    double checkpoint = 0;   // To write one.
    double weights = 0;      // To write the best ones, or the model.
    int64_t most_steps = 0;  // More would make the model worse.
    // A longer run may overfit, and so needs validations to find its best model.
    std::optional<int64_t> safe_steps;
    int64_t warmup_steps = 0;
    bool warmup_is_guessed = false;  // From a length that may have been far too long.
  };
  struct Length {
    int64_t steps = 0;
    int64_t warmup_steps = 0;
    int64_t eval_every = 0;
  };

  // `on_settled` is called once. The references must outlive this.
  Pacer(CommandClock clock, const Budget& budget, const Dataset& data, const Batching& batching,
        const LoopOptions& options, ProcessGroup& ranks,
        std::function<void(const Length&)> on_settled);

  // Collective: times the run's next step, revises the length, and settles it if that is due.
  StepResult Time(const std::function<StepResult()>& take_step);
  // Takes the length as it stands.
  void Settle();

  bool is_settled() const { return is_settled_; }
  // Never less than the steps that have been timed.
  const Length& length() const { return length_; }

 private:
  double TokensIn(int64_t steps) const;
  double SecondsUntil(int64_t last_step) const;
  Length Fit() const;

  CommandClock clock_;
  Budget budget_;
  const LoopOptions& options_;
  ProcessGroup& ranks_;
  std::function<void(const Length&)> on_settled_;
  std::vector<double> tokens_before_;  // For each of the first steps.
  double mean_step_tokens_;
  int64_t steps_done_ = 0;
  double timed_seconds_ = 0;
  double timed_tokens_ = 0;
  Length length_;
  bool is_settled_ = false;
};

}  // namespace lapidary
