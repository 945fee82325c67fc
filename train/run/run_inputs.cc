#include "train/run/run_inputs.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "train/run/run_folder.h"
#include "util/error.h"
#include "util/io/input.h"

namespace lapidary {
namespace {

TaskUse UseForValidation(const DataOptions& data) {
  TaskUse use = {.purpose = Purpose::kValidation, .parse_special = data.parse_special};
  use.reading.columns = {.prompt = data.prompt_column, .response = data.response_column};
  use.reading.skip_bad = data.skip_bad;
  return use;
}

// A task's questions are kept out of training, which is too late for a run that began with them.
void RefuseLearntTask(const DataOptions& options, DataUse use, const Corpus& corpus) {
  if (use.task_files.empty() || options.allow_changed_data) return;
  const Json recorded = RecordedDataFingerprint(use.run_folder);
  if (recorded.is_null() || recorded == corpus.fingerprint()) return;
  use.task_files.clear();
  Require(recorded != Corpus(options, use).fingerprint(),
          "--task-data has questions that are in the data that {} began with, so its score would "
          "count what was memorised: give other questions, or name a new --out. To train on "
          "without those records, add --allow-changed-data",
          use.run_folder.string());
}

// Nothing if some of the data was held by the caller, since the rest would pass for all of it.
std::vector<std::filesystem::path> ToFindAgain(std::vector<std::filesystem::path> paths) {
  if (std::ranges::any_of(paths, IsHeld)) return {};
  for (std::filesystem::path& path : paths) path = std::filesystem::absolute(path);
  return paths;
}

}  // namespace

Corpus ReadCorpus(const RunOptions& options, ProcessGroup& ranks, bool pretraining,
                  std::optional<Replies> replies) {
  DataUse use = {
      .seed = options.hyperparameters.seed, .pretraining = pretraining, .run_folder = options.out};
  // Every validation of a fine-tune costs as much as training on half as many examples.
  if (!pretraining) use.default_val_bytes = 16 << 10;
  // A classifier's gives one figure for each record, from which it is also calibrated.
  if (!options.data.label_column.empty()) {
    use.default_val_bytes = 32 << 10;
    use.steady_records = 500;
  }
  std::unique_ptr<Corpus> corpus;
  ranks.RunWithHeartbeat([&] {
    use.splits_plainly = SplitsPlainly(options.out);
    use.replies = use.splits_plainly ? Replies::kGood : replies;
    use.task_files = TaskData::Files(options.task, UseForValidation(options.data));
    corpus = std::make_unique<Corpus>(options.data, use);
    RefuseLearntTask(options.data, use, *corpus);
  });
  return std::move(*corpus);
}

std::optional<TaskData> ReadTask(const RunOptions& options, const Corpus& corpus) {
  TaskUse use = UseForValidation(options.data);
  use.system_prompt = corpus.stats().shared_system_prompt().value_or("");
  if (!options.task.paths.empty()) return TaskData(options.task, use);
  TaskOptions task = options.task;
  if (corpus.replies() == Replies::kToSample) task.pattern.reset();  // It serves the rewards.
  std::optional<TaskData> held_out;
  if (corpus.replies() == Replies::kGood && corpus.has_chats() && task.kind != TaskKind::kChoice &&
      !task.labels)
    held_out = TaskData::OfHeldOut(corpus, task, use);
  Require<UsageError>(held_out || !task.has_settings(),
                      "the task's options need its questions, as --task-data");
  return held_out;
}

RunFacts FactsOf(const RunOptions& options, const Corpus& corpus, const std::string& base) {
  RunFacts facts;
  facts.command = options.command;
  facts.base = base;
  facts.base_dtype = options.base_dtype;
  facts.data = ToFindAgain(options.data.paths);
  facts.val_data = ToFindAgain(options.data.val_data);
  facts.prompt_column = options.data.prompt_column;
  if (facts.prompt_column.empty()) facts.prompt_column = corpus.labels().text_column();
  facts.response_column = options.data.response_column;
  facts.text_column = options.data.text_column;
  facts.label_column = options.data.label_column;
  facts.label_separator = options.data.label_separator;
  facts.trained_on_chats = corpus.has_chats();
  facts.system_prompt = corpus.stats().shared_system_prompt();
  return facts;
}

}  // namespace lapidary
