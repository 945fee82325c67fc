#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "evals/tasks/task_figures.h"
#include "train/watch/chart.h"
#include "util/io/json.h"

namespace lapidary {

// What a run is, in words.
struct RunDescription {
  std::string name;
  int64_t steps = 0;
  std::string prompt;           // Of the samples.
  bool shows_examples = false;  // The task's worst, which quote records.
  std::vector<std::pair<std::string, std::string>> settings;
  Json task_before = Json::object();  // As TaskFigures::ForRun gives them, if they are known.
};

enum class RunState : uint8_t { kTraining, kStopped, kFinished, kFailed };

// One page about a run, which needs no other file and runs no script.
class Report {
 public:
  explicit Report(RunDescription run) : run_(std::move(run)) {}

  // A line of one of the run's logs.
  void Add(const Json& record);
  // In place of any earlier figures.
  void ShowTask(int64_t step, const TaskFigures& task);
  void set_steps(int64_t steps) { run_.steps = steps; }
  std::string ToHtml(RunState state) const;

 private:
  std::string Charts() const;

  RunDescription run_;
  int64_t step_ = 0;
  std::map<std::string, Curve> curves_;
  std::string task_section_;
  std::deque<std::pair<int64_t, std::string>> samples_;  // The newest few, newest first.
};

}  // namespace lapidary
