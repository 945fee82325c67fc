#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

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

// An SVG element with the curves from step 0 to `steps`. Curve i has the class
// LineClass(i). At least one has a point.
std::string DrawChart(std::span<const Curve* const> curves, int64_t steps, bool from_zero);

struct NamedCurve {
  std::string name;
  const Curve* curve = nullptr;
};

// An HTML figure: their chart, under a caption with the `title`, if any, and each one's name and
// last value. One that has no points is left out, but keeps its colour. Empty if all are so.
std::string DrawFigure(std::string_view title, std::span<const NamedCurve> curves, int64_t steps,
                       bool from_zero);

}  // namespace lapidary
