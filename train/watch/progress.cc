#include "train/watch/progress.h"

#include "util/format.h"
#include "util/job.h"

namespace lapidary {

Progress::Progress(int64_t steps_done, int64_t total_steps)
    : first_step_(steps_done + 1), total_steps_(total_steps) {}

void Progress::Report(int64_t step, const StepResult& result, double seconds) {
  ++unreported_.steps;
  unreported_.tokens += result.tokens;
  unreported_.loss += result.loss;
  unreported_.seconds += seconds;
  const double period = RedrawsProgress() ? 0.5 : 10;
  if (unreported_.seconds < period && step != first_step_ && step != total_steps_) return;

  const double step_seconds = since_start_.Seconds() / static_cast<double>(step - first_step_ + 1);
  ReportProgress(Format("step {}/{}  loss {:.4f}  {:.0f} tokens/s  {} left", step, total_steps_,
                        unreported_.loss / static_cast<double>(unreported_.steps),
                        static_cast<double>(unreported_.tokens) / unreported_.seconds,
                        FormatDuration(step_seconds * static_cast<double>(total_steps_ - step))));
  unreported_ = {};
}

}  // namespace lapidary
