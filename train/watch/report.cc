#include "train/watch/report.h"

#include <algorithm>
#include <array>

#include "util/format.h"

namespace lapidary {
namespace {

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
