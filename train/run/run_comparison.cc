#include "train/run/run_comparison.h"

#include <set>

#include "evals/run_facts.h"
#include "util/error.h"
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
  for (const char* key : {"seq_len", "dtype"}) chosen[key] = record.at(key);
  for (const auto& [key, value] : chosen.items()) {
    const bool is_option = key != "even_batches" && key != "vector_lr_scale";
    options[is_option ? FlagOf(key) : key] = value;
  }
  if (!facts.base.empty()) options["--model"] = facts.base;
  if (!facts.data.empty()) options["--data"] = facts.data;
  if (!facts.val_data.empty()) options["--val-data"] = facts.val_data;
  return options;
}

Json DescribeRun(const fs::path& folder) {
  Require(fs::exists(folder / kRunRecordFile) && fs::exists(folder / "metrics.jsonl"),
          "{} holds no run that has begun: name the --out of train or finetune", folder.string());
  const Json record = ReadJsonFile(folder / kRunRecordFile);
  const bool has_model = record.at("model_steps") > 0;
  const Json model_step = record.value("chosen_step", record.at("model_steps"));
  Json run = {{"run", folder}, {"steps", 0}, {"options", OptionsOf(record, ReadRunFacts(folder))}};
  if (has_model) run["model_step"] = model_step;
  for (const std::string& text : ReadLines(folder / "metrics.jsonl")) {
    const Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!line.contains("step")) continue;  // A crash may have cut the last line.
    run["steps"] = line["step"];
    // A run that has no model yet shows its latest figures.
    if (has_model && line["step"] != model_step) continue;
    for (const char* key : {"val_loss", "task_accuracy"}) {
      if (line.contains(key)) run[key] = line[key];
    }
  }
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

}  // namespace lapidary
