#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "train/watch/chart.h"
#include "util/io/json.h"

namespace lapidary {

// What a run is, in words.
struct RunDescription {
  std::string name;
  int64_t steps = 0;
  std::string prompt;  // Of the samples.
  std::vector<std::pair<std::string, std::string>> settings;
};

enum class RunState : uint8_t { kTraining, kStopped, kFinished, kFailed };

// One page about a run, which needs no other file and runs no script.
class Report {
 public:
  explicit Report(RunDescription run) : run_(std::move(run)) {}

  // A line of one of the run's logs.
  void Add(const Json& record);
  std::string ToHtml(RunState state) const;

 private:
  std::string Charts() const;

  RunDescription run_;
  int64_t step_ = 0;
  std::map<std::string, Curve> curves_;
  std::deque<std::pair<int64_t, std::string>> samples_;  // The newest few, newest first.
};

}  // namespace lapidary
