#include "train/run/deciding_task.h"

#include "util/log.h"

namespace lapidary {
namespace {

constexpr const char* kDecidingTaskKey = "deciding_task";

}  // namespace

void DecidingTask::Record(const Examiner& task, const std::optional<TaskFigures>& before,
                          RunRecord& record) {
  Json& recorded = record.files[kDecidingTaskKey];
  recorded["fingerprint"] = task.fingerprint;
  if (before) recorded["before"] = before->ForRun();
}

DecidingTask::DecidingTask(const RunRecord& record, const Examiner* task, ProcessGroup& ranks) {
  const Json recorded =
      record.files.contains(kDecidingTaskKey) ? record.files[kDecidingTaskKey] : Json();
  const bool is_same = task != nullptr && recorded.contains("fingerprint") &&
                       recorded["fingerprint"] == task->fingerprint;
  decides_ = ranks.AllGather(is_same ? 1 : 0)[0] == 1;
  if (decides_ && recorded.contains("before") && recorded["before"].is_object())
    before_ = recorded["before"];
  if (!decides_ && !recorded.is_null())
    Log("the task is not the one that the run began with, so the loss decides the best model");
}

bool DecidingTask::HasImproved(const Evaluation& evaluation) const {
  if (!evaluation.task) return false;
  const Json start = before_.value(Format("task_{}", evaluation.task->metric_name().key), Json());
  return start.is_number() && evaluation.task->metric() > start.get<double>();
}

}  // namespace lapidary
