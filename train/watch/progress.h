#pragma once

#include <cstdint>

#include "train/step/learner.h"
#include "util/stopwatch.h"

namespace lapidary {

// The few that say most, such as "reward accuracy 0.9300, reward margin 1.2000".
std::string DescribeWatched(const WatchedFigures& figures);

// Reports the loss, the speed and the time left: twice a second where that is redrawn, and
// otherwise every ten seconds.
class Progress {
 public:
  Progress(int64_t steps_done, int64_t total_steps);

  void Report(int64_t step, const StepResult& result, double seconds);
  void set_total_steps(int64_t steps) { total_steps_ = steps; }

 private:
  struct Interval {
    int64_t steps = 0;
    int64_t tokens = 0;
    double loss = 0;
    WatchedFigures figures;
    double seconds = 0;
  };

  int64_t first_step_;
  int64_t total_steps_;
  Stopwatch since_start_;
  Interval unreported_;
};

}  // namespace lapidary
