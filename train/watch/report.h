#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "util/io/json.h"

namespace lapidary {

// Values by step, in bounded memory: whenever it has too many points, neighbours are averaged.
class Curve {
 public:
  static constexpr size_t kMaxPoints = 512;

  struct Point {
    double step = 0;
    double value = 0;
    int64_t count = 0;  // Of the values that it is the mean of.
  };

  void Add(int64_t step, double value);

  const std::vector<Point>& points() const { return points_; }
  double last() const { return last_; }

 private:
  std::vector<Point> points_;
  int64_t span_ = 1;  // The count of a full point.
  double last_ = 0;
};

// An SVG element with the curves from step 0 to `steps`. Curve i has the class "line" and i. At
// least one has a point.
std::string DrawChart(std::span<const Curve* const> curves, int64_t steps, bool from_zero);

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
  void set_steps(int64_t steps) { run_.steps = steps; }
  std::string ToHtml(RunState state) const;

 private:
  std::string Charts() const;

  RunDescription run_;
  int64_t step_ = 0;
  std::map<std::string, Curve> curves_;
  std::deque<std::pair<int64_t, std::string>> samples_;  // The newest few, newest first.
};

}  // namespace lapidary
