#include "train/watch/progress.h"

#include <algorithm>

#include "util/format.h"
#include "util/job.h"

namespace lapidary {

std::string DescribeWatched(const WatchedFigures& figures) {
  std::string text;
  for (std::string name : {"reward", "reward_accuracy", "reward_margin"}) {
    if (!figures.contains(name)) continue;
    const double value = figures.at(name);
    std::ranges::replace(name, '_', ' ');
    text += Format("{}{} {:.4f}", text.empty() ? "" : ", ", name, value);
  }
  return text;
}

Progress::Progress(int64_t steps_done, int64_t total_steps)
    : first_step_(steps_done + 1), total_steps_(total_steps) {}

void Progress::Report(int64_t step, const StepResult& result, double seconds) {
  ++unreported_.steps;
  unreported_.tokens += result.tokens;
  unreported_.loss += result.loss;
  unreported_.seconds += seconds;
  for (const char* name : {"reward", "reward_accuracy"}) {
    if (result.figures.contains(name)) unreported_.figures[name] += result.figures.at(name);
  }
  const double period = RedrawsProgress() ? 0.5 : 10;
  if (unreported_.seconds < period && step != first_step_ && step != total_steps_) return;

  const double step_seconds = since_start_.Seconds() / static_cast<double>(step - first_step_ + 1);
  for (auto& [name, sum] : unreported_.figures) sum /= static_cast<double>(unreported_.steps);
  const std::string watched = DescribeWatched(unreported_.figures);
  ReportProgress(Format("step {}/{}  loss {:.4f}{}{}  {:.0f} tokens/s  {} left", step, total_steps_,
                        unreported_.loss / static_cast<double>(unreported_.steps),
                        watched.empty() ? "" : "  ", watched,
                        static_cast<double>(unreported_.tokens) / unreported_.seconds,
                        FormatDuration(step_seconds * static_cast<double>(total_steps_ - step))));
  unreported_ = {};
}

}  // namespace lapidary
