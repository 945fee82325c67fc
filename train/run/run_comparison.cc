#include "train/run/run_comparison.h"

#include <algorithm>
#include <set>

#include "evals/run_facts.h"
#include "evals/tasks/task_figures.h"
#include "train/watch/chart.h"
#include "train/watch/html.h"
#include "util/error.h"
#include "util/io/file.h"
#include "util/job.h"
#include "util/records/text_reader.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

// Both those that were given and those that the run chose.
Json OptionsOf(const Json& record, const RunFacts& facts) {
  Json options = record.at("request");
  for (Json& value : options) {
    if (!value.is_object()) continue;
    const Json fingerprint = value.value("fingerprint", Json(std::hash<Json>()(value)));
    value = Format("{:016x}", fingerprint.get<uint64_t>()).substr(0, 8);
  }
  Json chosen = record.at("recipe");
  chosen.erase("score_lr_scale");  // It follows from the labels.
  for (const char* key : {"seq_len", "dtype"}) chosen[key] = record.at(key);
  for (const auto& [key, value] : chosen.items()) {
    const bool is_option = key != "even_batches" && key != "vector_lr_scale";
    options[is_option ? FlagOf(key) : key] = value;
  }
  if (!facts.base.empty()) options["--model"] = facts.base;
  if (!facts.label_column.empty()) options["--label-column"] = facts.label_column;
  if (!facts.data.empty()) options["--data"] = facts.data;
  if (!facts.val_data.empty()) options["--val-data"] = facts.val_data;
  return options;
}

struct RunFigure {
  std::string key;  // In metrics.jsonl.
  std::string heading;
};

std::vector<RunFigure> RunFigures() {
  std::vector<RunFigure> figures;
  figures.emplace_back("val_loss", "validation loss");
  figures.emplace_back("val_reward_accuracy", "validation reward accuracy");
  figures.emplace_back("val_reward", "validation reward");
  for (const auto& [key, heading] : kTaskShares)
    figures.emplace_back(Format("task_{}", key), Format("task {}", heading));
  return figures;
}

void ForEachLoggedStep(const fs::path& folder, const std::function<void(const Json&)>& visit) {
  for (const std::string& text : ReadLines(folder / "metrics.jsonl")) {
    const Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    // A crash may have cut the last line.
    if (line.contains("step") && line["step"].is_number_integer()) visit(line);
  }
}

std::string ComparedCell(const Json& value) {
  if (value.is_null()) return "-";
  if (value.is_number_float()) return Format("{:.5g}", value.get<double>());
  if (!value.is_array()) return value.is_string() ? value.get<std::string>() : value.dump();
  std::string words;
  for (const Json& item : value) words += (words.empty() ? "" : " ") + ComparedCell(item);
  return words;
}

Json DescribeRun(const fs::path& folder) {
  Require(fs::exists(folder / kRunRecordFile) && fs::exists(folder / "metrics.jsonl"),
          "{} holds no run that has begun: name the --out of train or finetune", folder.string());
  const Json record = ReadJsonFile(folder / kRunRecordFile);
  const bool has_model = record.at("model_steps") > 0;
  const Json model_step = record.value("chosen_step", record.at("model_steps"));
  Json run = {{"run", folder}, {"steps", 0}, {"options", OptionsOf(record, ReadRunFacts(folder))}};
  if (has_model) run["model_step"] = model_step;
  const std::vector<RunFigure> figures = RunFigures();
  ForEachLoggedStep(folder, [&](const Json& line) {
    run["steps"] = line["step"];
    // A run that has no model yet shows its latest figures.
    if (has_model && line["step"] != model_step) return;
    for (const auto& [key, heading] : figures) {
      if (line.contains(key)) run[key] = line[key];
    }
  });
  return run;
}

}  // namespace

Json CompareRuns(const std::vector<fs::path>& folders) {
  Json runs = Json::array();
  for (const fs::path& folder : folders) {
    try {
      runs.push_back(DescribeRun(folder));
    } catch (const Json::exception& error) {
      Fail("{} is damaged: {}", (folder / kRunRecordFile).string(), error.what());
    }
  }
  std::set<std::string> names;
  for (const Json& run : runs) {
    for (const auto& option : run["options"].items()) names.insert(option.key());
  }
  for (const std::string& name : names) {
    std::set<Json> values;
    for (Json& run : runs) values.insert(run["options"][name]);  // Null where it was not given.
    if (values.size() > 1) continue;
    for (Json& run : runs) run["options"].erase(name);
  }
  return runs;
}

std::vector<std::vector<std::string>> TabulateRuns(const Json& runs) {
  std::vector<std::vector<std::string>> rows;
  const auto add_row = [&](const std::string& heading, const Json::json_pointer& place) {
    if (std::ranges::none_of(runs, [&](const Json& run) { return run.contains(place); })) return;
    rows.push_back({heading});
    for (const Json& run : runs) rows.back().push_back(ComparedCell(run.value(place, Json())));
  };
  const Json::json_pointer top;
  add_row("", top / "run");
  add_row("steps done", top / "steps");
  add_row("model of step", top / "model_step");
  for (const auto& [key, heading] : RunFigures()) add_row(heading, top / key);
  for (const auto& option : runs.front()["options"].items())
    add_row(option.key(), top / "options" / option.key());
  return rows;
}

void DrawRuns(const Json& runs, const fs::path& page) {
  constexpr std::string_view kTitle = "Runs compared";
  constexpr double kLargestDrawn = 1e30;  // An axis could not span much more.
  Require<UsageError>(page.extension() == ".html", "--out {} must be a name that ends in .html",
                      page.string());
  Require(!fs::exists(page) ||
              MappedFile(page).text().find(Format("<h1>{}</h1>", kTitle)) != std::string::npos,
          "--out {} exists, and holds something else: name another file", page.string());

  std::vector<RunFigure> figures = RunFigures();
  // Runs that held nothing out can still be compared by this.
  if (std::ranges::none_of(runs, [](const Json& run) { return run.contains("val_loss"); }))
    figures.front() = {.key = "loss", .heading = "training loss"};
  std::vector curves(figures.size(), std::vector<Curve>(runs.size()));
  int64_t steps = 1;
  for (size_t run = 0; run < runs.size(); ++run) {
    ForEachLoggedStep(runs[run]["run"].get<fs::path>(), [&](const Json& line) {
      const int64_t step = line["step"];
      steps = std::max(steps, step);
      for (size_t figure = 0; figure < figures.size(); ++figure) {
        const Json value = line.value(figures[figure].key, Json());
        if (value.is_number() && std::abs(value.get<double>()) < kLargestDrawn)
          curves[figure][run].Add(step, value);
      }
    });
  }
  std::string charts;
  for (size_t figure = 0; figure < figures.size(); ++figure) {
    std::vector<NamedCurve> named;
    named.reserve(runs.size());
    for (size_t run = 0; run < runs.size(); ++run)
      named.emplace_back(runs[run]["run"].get<std::string>(), &curves[figure][run]);
    charts += DrawFigure(figures[figure].heading, named, steps, /*from_zero=*/false);
  }
  WriteFileAtomically(
      page,
      Format("{}<p>The charts run over the steps, and each caption gives the last values. The "
             "table describes the saved models.</p>\n<main>\n{}</main>\n{}</html>\n",
             PageOpening(kTitle, /*reloads=*/false), charts,
             HtmlTableOfFigures(TabulateRuns(runs))));
}

}  // namespace lapidary
