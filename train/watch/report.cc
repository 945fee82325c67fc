#include "train/watch/report.h"

#include <algorithm>
#include <array>

#include "train/watch/html.h"
#include "train/watch/task_section.h"
#include "util/format.h"

namespace lapidary {
namespace {

constexpr size_t kSamplesShown = 10;

struct Series {
  std::string key;
  std::string heading;
};

struct Panel {
  std::vector<Series> series;
  bool from_zero = true;
};

const std::vector<Panel>& Panels() {
  static const std::vector<Panel> all = [] {
    std::vector<Panel> panels;
    // A curve for training and one for validation.
    const auto add_both = [&](const std::string& key, const char* heading, bool from_zero) {
      Panel& panel = panels.emplace_back();
      panel.series.emplace_back(key, Format("Training {}", heading));
      panel.series.emplace_back("val_" + key, Format("Validation {}", heading));
      panel.from_zero = from_zero;
    };
    add_both("loss", "loss", false);
    add_both("reward", "reward", false);
    add_both("reward_accuracy", "reward accuracy", true);
    add_both("reward_margin", "reward margin", false);
    for (const char* figure : {"reward", "log_probability"}) {
      Panel& panel = panels.emplace_back();
      panel.from_zero = false;
      for (const char* side : {"chosen", "rejected"}) {
        panel.series.emplace_back(
            Format("{}_{}", figure, side),
            Format("{} of {} replies", figure[0] == 'r' ? "Reward" : "Log-probability", side));
      }
    }
    add_both("reply_tokens", "reply length", true);
    Panel& shares = panels.emplace_back();
    shares.series = {{"tied_groups", "Groups of equal rewards"},
                     {"cut_replies", "Replies that were cut off"}};
    Panel& task = panels.emplace_back();
    for (const auto& [key, heading] : kTaskShares)
      task.series.emplace_back(Format("task_{}", key), Format("Task {}", heading));
    for (const auto& [key, heading] : {std::pair("cross_entropy", "Cross-entropy"),
                                       {"kl", "KL divergence"},
                                       {"teacher_agreement", "Agreement with the teacher"},
                                       {"entropy", "Entropy"},
                                       {"lr", "Learning rate"},
                                       {"grad_norm", "Gradient norm"},
                                       {"tokens_per_second", "Tokens a second"}})
      panels.emplace_back().series.emplace_back(key, heading);
    return panels;
  }();
  return all;
}

}  // namespace

void Report::Add(const Json& record) {
  const int64_t step = record.at("step");
  step_ = std::max(step_, step);
  for (const Panel& panel : Panels()) {
    for (const auto& [key, heading] : panel.series) {
      if (record.contains(key) && record[key].is_number()) curves_[key].Add(step, record[key]);
    }
  }
  if (!record.contains("sample") || !record["sample"].is_string()) return;
  samples_.emplace_front(step, record["sample"]);
  if (samples_.size() > kSamplesShown) samples_.pop_back();
}

void Report::ShowTask(int64_t step, const TaskFigures& task) {
  task_section_ = TaskSection(step, task, run_.task_before, run_.shows_examples);
}

std::string Report::Charts() const {
  std::string html;
  for (const Panel& panel : Panels()) {
    std::vector<NamedCurve> shown;
    for (const auto& [key, heading] : panel.series) {
      if (curves_.contains(key)) shown.emplace_back(heading, &curves_.at(key));
    }
    html += DrawFigure("", shown, run_.steps, panel.from_zero);
  }
  return html;
}

std::string Report::ToHtml(RunState state) const {
  constexpr std::array kStates = {"Training", "Stopped", "Finished", "Failed"};
  std::string html = PageOpening(run_.name, /*reloads=*/state == RunState::kTraining);
  html += Format("<p>{} at step {} of {}</p>\n<main>\n{}</main>\n{}",
                 kStates[static_cast<int>(state)], step_, run_.steps, Charts(), task_section_);
  std::vector<std::vector<std::string>> rows;
  if (!samples_.empty()) {
    if (!run_.prompt.empty()) rows.push_back({"prompt", run_.prompt});
    for (const auto& [step, text] : samples_) rows.push_back({Format("step {}", step), text});
    html += "<h2>Samples</h2>\n" + HtmlTable(std::exchange(rows, {}));
  }
  for (const auto& [heading, text] : run_.settings) rows.push_back({heading, text});
  return html + "<h2>Options</h2>\n" + HtmlTable(rows) + "</html>\n";
}

}  // namespace lapidary
