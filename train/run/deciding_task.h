#pragma once

#include <optional>

#include "train/run/examination.h"
#include "train/run/run_folder.h"

namespace lapidary {

// Whether a run's task chooses its best model. That is settled at its first start, so a run whose
// record says nothing of it, however old, goes by the loss.
class DecidingTask {
 public:
  // At the first start. `before` is absent if that evaluation was interrupted.
  static void Record(const Examiner& task, const std::optional<TaskFigures>& before,
                     RunRecord& record);

  // Collective. `task` is the one that the run has now, or null.
  DecidingTask(const RunRecord& record, const Examiner* task, ProcessGroup& ranks);

  bool decides() const { return decides_; }
  // As TaskFigures::ForRun gives them. Empty if they are not known.
  const Json& before() const { return before_; }
  // Whether it decides, and its own metric is higher than before training.
  bool HasImproved(const Evaluation& evaluation) const;

 private:
  bool decides_ = false;
  Json before_ = Json::object();
};

}  // namespace lapidary
