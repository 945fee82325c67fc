#include "train/watch/run_monitor.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>
#include <vector>

#include "util/error.h"
#include "util/integer.h"
#include "util/log.h"

namespace lapidary {
namespace {

// Returns the bytes to keep. A line that cannot be read does not cost those after it.
int64_t Recall(const std::filesystem::path& path, int64_t steps_done,
               const std::function<void(const Json&)>& recall) {
  if (!std::filesystem::exists(path)) return 0;
  const MappedFile file(path);
  const std::string_view text = file.text();
  size_t kept = 0;
  for (size_t start = 0, end = 0; (end = text.find('\n', start)) != std::string_view::npos;
       start = end + 1) {
    const Json record =
        Json::parse(text.substr(start, end - start), nullptr, /*allow_exceptions=*/false);
    if (!record.contains("step") || !record["step"].is_number_integer()) continue;
    if (record["step"] > steps_done) break;
    recall(record);
    kept = end + 1;
  }
  return static_cast<int64_t>(kept);
}

constexpr double kSecondsBetweenReports = 10;
constexpr const char* kMetricsFile = "metrics.jsonl";
constexpr const char* kHistoryFile = "history.jsonl";
constexpr const char* kEventsFolder = "tensorboard";

}  // namespace

void RemoveSamples(const std::filesystem::path& folder) {
  constexpr int64_t kAllSteps = std::numeric_limits<int64_t>::max();
  std::map<int64_t, Json> steps;
  std::string history;
  bool has_samples = false;
  Recall(folder / kHistoryFile, kAllSteps, [&](Json line) {
    has_samples |= line.erase("sample") > 0;
    if (line.size() > 1) history += ToJsonLine(line);
    steps[line["step"]] = line;
  });
  if (!has_samples) return;
  Recall(folder / kMetricsFile, kAllSteps,
         [&](const Json& line) { steps[line["step"]].update(line); });

  CreateFolder(folder / kEventsFolder);
  for (const auto& file : std::vector<std::filesystem::path>(
           std::filesystem::directory_iterator(folder / kEventsFolder), {})) {
    if (file.filename().string().starts_with("events.out.tfevents.")) Remove(file);
  }
  EventLog events(folder / kEventsFolder, 1);
  for (auto& [step, values] : steps) {
    values.erase("step");
    events.Append(step, values);
  }
  // Last, so that after a crash all of this is done again.
  WriteFileAtomically(folder / kHistoryFile, history);
}

StepLog::StepLog(const std::filesystem::path& path, int64_t steps_done,
                 const std::function<void(const Json&)>& recall)
    : file_(path, Recall(path, steps_done, recall)) {}

RunMonitor::RunMonitor(std::filesystem::path folder, RunDescription run, int64_t steps_done)
    : folder_(std::move(folder)),
      steps_between_speeds_(std::min<int64_t>(DivideRoundingUp(run.steps, Curve::kMaxPoints), 100)),
      report_(std::move(run)),
      metrics_(folder_ / kMetricsFile, steps_done, [&](const Json& line) { report_.Add(line); }) {
  Tolerating([&] {
    history_.emplace(folder_ / kHistoryFile, steps_done,
                     [&](const Json& line) { report_.Add(line); });
  });
}

void RunMonitor::Record(const Json& metrics, double seconds,
                        const std::optional<std::string>& sample) {
  metrics_.Append(metrics);
  report_.Add(metrics);

  const int64_t step = metrics.at("step");
  unlogged_tokens_ += metrics.at("tokens").get<double>();
  unlogged_seconds_ += seconds;
  Json history = Json::object();
  if (step % steps_between_speeds_ == 0)
    history["tokens_per_second"] =
        std::exchange(unlogged_tokens_, 0) / std::exchange(unlogged_seconds_, 0);
  if (sample) history["sample"] = *sample;
  Json values = metrics;
  values.update(history);
  values.erase("step");
  Tolerating([&] {
    if (!history.empty()) {
      history["step"] = step;
      report_.Add(history);
      if (history_) history_->Append(history);
    }
    if (!events_) events_.emplace(folder_ / kEventsFolder, step);
    events_->Append(step, values);
  });
  if (!since_report_ || since_report_->Seconds() >= kSecondsBetweenReports)
    WriteReport(RunState::kTraining);
}

void RunMonitor::WriteReport(RunState state) {
  since_report_.emplace();
  Tolerating([&] { WriteFileAtomically(folder_ / "report.html", report_.ToHtml(state)); });
}

void RunMonitor::Tolerating(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    events_.reset();  // A reader would stop at half a record, so the next goes into a new file.
    if (!std::exchange(has_warned_, true)) Log("warning: {}; training goes on", error.what());
  }
}

}  // namespace lapidary
