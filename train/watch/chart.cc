#include "train/watch/chart.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "train/watch/html.h"
#include "util/format.h"

namespace lapidary {
namespace {

void Absorb(Curve::Point& point, const Curve::Point& other) {
  point.count += other.count;
  const double share = static_cast<double>(other.count) / static_cast<double>(point.count);
  point.step += share * (other.step - point.step);
  point.value += share * (other.value - point.value);
}

// Maps [low, high] to the picture's [start, end].
struct Axis {
  double At(double value) const { return start + (value - low) / (high - low) * (end - start); }

  // Multiples of 1, 2 or 5 times a power of ten, no closer than `least`.
  std::vector<double> Ticks(double least) const {
    const double wanted = std::max((high - low) / 6, least);
    const double power = std::pow(10, std::floor(std::log10(wanted)));
    double gap = 10 * power;
    for (const double factor : {5, 2, 1}) gap = factor * power >= wanted ? factor * power : gap;
    std::vector<double> ticks;
    for (auto index = std::llround(std::ceil(low / gap)); gap * static_cast<double>(index) <= high;
         ++index)
      ticks.push_back(gap * static_cast<double>(index));
    return ticks;
  }

  double low;
  double high;
  double start;
  double end;
};

}  // namespace

void Curve::Add(int64_t step, double value) {
  if (!std::isfinite(value)) return;
  last_ = value;
  if (points_.size() == kMaxPoints && points_.back().count == span_) {
    for (size_t index = 0; index < kMaxPoints / 2; ++index) {
      points_[index] = points_[2 * index];
      Absorb(points_[index], points_[2 * index + 1]);
    }
    points_.resize(kMaxPoints / 2);
    span_ *= 2;
  }
  if (points_.empty() || points_.back().count == span_) points_.emplace_back();
  Absorb(points_.back(), {.step = static_cast<double>(step), .value = value, .count = 1});
}

std::string DrawChart(std::span<const Curve* const> curves, int64_t steps, bool from_zero) {
  constexpr size_t kFewPoints = 30;
  const Axis across = {.low = 0, .high = static_cast<double>(steps), .start = 64, .end = 456};
  Axis up = {.low = from_zero ? 0 : std::numeric_limits<double>::max(),
             .high = 0,
             .start = 196,
             .end = 10};
  for (const Curve* curve : curves) {
    for (const Curve::Point& point : curve->points()) {
      up.low = std::min(up.low, point.value);
      up.high = std::max(up.high, point.value);
    }
  }
  const double margin = std::max({(up.high - up.low) / 20, up.high / 1000, 1e-12});
  up.low -= from_zero ? 0 : margin;
  up.high += margin;

  std::string svg = R"(<svg viewBox="0 0 480 220" role="img">)";
  for (const double tick : up.Ticks(0)) {
    svg += Format(
        R"(<path class="grid" d="M{0} {2:.1f}H{1}"/><text x="58" y="{2:.1f}" dy="4" text-anchor="end">{3:.8g}</text>)",
        across.start, across.end, up.At(tick), tick);
  }
  for (const double tick : across.Ticks(1))
    svg += Format(R"(<text x="{:.1f}" y="214" text-anchor="middle">{:.0f}</text>)", across.At(tick),
                  tick);
  for (size_t index = 0; index < curves.size(); ++index) {
    std::string line;
    std::string dots;
    for (const Curve::Point& point : curves[index]->points()) {
      line += Format("{:.1f},{:.1f} ", across.At(point.step), up.At(point.value));
      if (curves[index]->points().size() <= kFewPoints)
        dots += Format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5"/>)", across.At(point.step),
                       up.At(point.value));
    }
    svg += Format(R"(<g class="{}"><polyline points="{}"/>{}</g>)", LineClass(index), line, dots);
  }
  return svg + "</svg>";
}

std::string DrawFigure(std::string_view title, std::span<const NamedCurve> curves, int64_t steps,
                       bool from_zero) {
  std::vector<const Curve*> lines;
  std::string caption;
  for (const auto& [name, curve] : curves) {
    const double last = curve->last();
    if (!curve->points().empty()) {
      caption +=
          Format(R"(<span><b class="{}">{}</b> {}</span> )", LineClass(lines.size()), Escaped(name),
                 last >= 1000 ? Format("{:.0f}", last) : Format("{:.4g}", last));
    }
    lines.push_back(curve);
  }
  if (caption.empty()) return "";
  return Format("<figure><figcaption>{}{}</figcaption>{}</figure>\n",
                title.empty() ? "" : Format("<h3>{}</h3>", Escaped(title)), caption,
                DrawChart(lines, steps, from_zero));
}

}  // namespace lapidary
