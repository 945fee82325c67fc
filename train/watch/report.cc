#include "train/watch/report.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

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

constexpr size_t kSamplesShown = 10;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1040px; margin: 24px auto; padding: 0 16px; }
h1 { margin: 0; overflow-wrap: anywhere; }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(100%, 420px), 1fr)); gap: 20px; }
figure { margin: 0; }
figcaption span { margin-right: 16px; }
svg text { font-size: 11px; fill: currentColor; opacity: 0.7; }
.grid { stroke: currentColor; opacity: 0.15; }
.line0 { color: #2f7ed8; }
.line1 { color: #d96b00; }
polyline { fill: none; stroke: currentColor; stroke-width: 1.4; stroke-linejoin: round; }
circle { fill: currentColor; }
table { border-collapse: collapse; width: 100%; }
th, td { text-align: left; vertical-align: top; padding: 5px 16px 5px 0; border-top: 1px solid #8884; }
th { white-space: nowrap; width: 1%; }
td { white-space: pre-wrap; overflow-wrap: anywhere; unicode-bidi: plaintext; }
</style>
)";

struct Series {
  const char* key;
  const char* heading;
};

struct Panel {
  Series first;
  Series second = {"", ""};
  bool from_zero = true;
};

constexpr auto kPanels = std::to_array<Panel>({
    {.first = {"loss", "Training loss"},
     .second = {"val_loss", "Validation loss"},
     .from_zero = false},
    {.first = {"task_accuracy", "Task accuracy"}},
    {.first = {"lr", "Learning rate"}},
    {.first = {"grad_norm", "Gradient norm"}},
    {.first = {"tokens_per_second", "Tokens a second"}},
});

std::string Escaped(std::string_view text) {
  std::string html;
  for (const char byte : text) {
    const bool is_markup = std::string_view("&<>\"'").find(byte) != std::string_view::npos;
    html += is_markup ? Format("&#{};", int{byte}) : std::string(1, byte);
  }
  return html;
}

std::string TableRow(std::string_view heading, std::string_view text) {
  return Format("<tr><th>{}</th><td>{}</td></tr>\n", Escaped(heading), Escaped(text));
}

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
        R"(<path class="grid" d="M{0} {2:.1f}H{1}"/><text x="58" y="{2:.1f}" dy="4" text-anchor="end">{3:.6g}</text>)",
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
    svg += Format(R"(<g class="line{}"><polyline points="{}"/>{}</g>)", index, line, dots);
  }
  return svg + "</svg>";
}

void Report::Add(const Json& record) {
  const int64_t step = record.at("step");
  step_ = std::max(step_, step);
  for (const Panel& panel : kPanels) {
    for (const char* key : {panel.first.key, panel.second.key}) {
      if (record.contains(key) && record[key].is_number()) curves_[key].Add(step, record[key]);
    }
  }
  if (!record.contains("sample") || !record["sample"].is_string()) return;
  samples_.emplace_front(step, record["sample"]);
  if (samples_.size() > kSamplesShown) samples_.pop_back();
}

std::string Report::Charts() const {
  std::string html;
  for (const Panel& panel : kPanels) {
    std::vector<const Curve*> shown;
    std::string caption;
    for (const auto& [key, heading] : {panel.first, panel.second}) {
      const auto found = curves_.find(key);
      if (found == curves_.end() || found->second.points().empty()) continue;
      const double last = found->second.last();
      caption += Format(R"(<span><b class="line{}">{}</b> {}</span>)", shown.size(), heading,
                        last >= 1000 ? Format("{:.0f}", last) : Format("{:.4g}", last));
      shown.push_back(&found->second);
    }
    if (shown.empty()) continue;
    html += Format("<figure><figcaption>{}</figcaption>{}</figure>\n", caption,
                   DrawChart(shown, run_.steps, panel.from_zero));
  }
  return html;
}

std::string Report::ToHtml(RunState state) const {
  constexpr std::array kStates = {"Training", "Stopped", "Finished", "Failed"};
  std::string html(kHead);
  if (state == RunState::kTraining) html += "<meta http-equiv=\"refresh\" content=\"10\">\n";
  html += Format(
      "<title>{0}</title>\n<h1>{0}</h1>\n<p>{1} at step {2} of {3}</p>\n<main>\n{4}</main>\n",
      Escaped(run_.name), kStates[static_cast<int>(state)], step_, run_.steps, Charts());
  if (!samples_.empty()) {
    html += "<h2>Samples</h2>\n<table>\n";
    if (!run_.prompt.empty()) html += TableRow("prompt", run_.prompt);
    for (const auto& [step, text] : samples_) html += TableRow(Format("step {}", step), text);
    html += "</table>\n";
  }
  html += "<h2>Options</h2>\n<table>\n";
  for (const auto& [heading, text] : run_.settings) html += TableRow(heading, text);
  return html + "</table>\n</html>\n";
}

}  // namespace lapidary
