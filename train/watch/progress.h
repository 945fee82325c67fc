#pragma once

#include <cstdint>

#include "train/step/learner.h"
#include "util/stopwatch.h"

namespace lapidary {

// The line on stderr with loss, speed and time left. A terminal has it redrawn in place; a log file
// gets a new one every ten seconds.
class Progress {
 public:
  Progress(int64_t steps_done, int64_t total_steps);
  ~Progress() { EndLine(); }
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void Report(int64_t step, const StepResult& result, double seconds);
  // Call before other output, which would otherwise continue the line.
  void EndLine();

 private:
  struct Interval {
    int64_t steps = 0;
    int64_t tokens = 0;
    double loss = 0;
    double seconds = 0;
  };

  int64_t first_step_;
  int64_t total_steps_;
  bool terminal_;
  bool line_open_ = false;
  Stopwatch since_start_;
  Interval unreported_;
};

}  // namespace lapidary
