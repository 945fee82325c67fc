#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "train/watch/event_log.h"
#include "train/watch/report.h"
#include "util/io/file.h"
#include "util/io/json.h"
#include "util/stopwatch.h"

namespace lapidary {

// A JSONL file of objects, each with a "step" that is not below the one before.
class StepLog {
 public:
  // Keeps the lines of the first `steps_done` steps, and shows them to `recall`. Later ones are
  // about to be run again.
  StepLog(const std::filesystem::path& path, int64_t steps_done,
          const std::function<void(const Json&)>& recall);

  void Append(const Json& record) { file_.Write(ToJsonLine(record)); }
  void Sync() { file_.Sync(); }

 private:
  AppendFile file_;
};

// Takes any samples out of the run's history and events. The next report then has none either.
void RemoveSamples(const std::filesystem::path& folder);

// Writes what a run's folder shows of its progress. metrics.jsonl holds no times, so equal runs
// give equal files. A failure to write any of the others is only logged.
class RunMonitor {
 public:
  RunMonitor(std::filesystem::path folder, RunDescription run, int64_t steps_done);

  // `metrics` is the step's line, and `seconds` what its training took.
  void Record(const Json& metrics, double seconds, const std::optional<std::string>& sample);
  // Call before a checkpoint, so that metrics.jsonl is never behind it.
  void Sync() { metrics_.Sync(); }
  void ShowTask(int64_t step, const TaskFigures& task) { report_.ShowTask(step, task); }
  void set_steps(int64_t steps) { report_.set_steps(steps); }
  void WriteReport(RunState state);

 private:
  void Tolerating(const std::function<void()>& work);

  std::filesystem::path folder_;
  int64_t steps_between_speeds_;
  Report report_;
  StepLog metrics_;
  std::optional<StepLog> history_;  // Speeds and samples.
  std::optional<EventLog> events_;

  double unlogged_tokens_ = 0;
  double unlogged_seconds_ = 0;
  std::optional<Stopwatch> since_report_;
  bool has_warned_ = false;
};

}  // namespace lapidary
