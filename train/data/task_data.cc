#include "train/data/task_data.h"

#include <algorithm>
#include <limits>

#include "train/data/choice_records.h"
#include "train/data/data_files.h"
#include "train/data/tally.h"
#include "util/error.h"
#include "util/log.h"
#include "util/text/record.h"
#include "util/text/text_reader.h"
#include "util/text/utf8.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

// These columns let a table's reader find the header. A label counts among the choices.
ReadingOptions ForChoices(ReadingOptions options) {
  options.columns = {.prompt = "prompt", .response = "choices"};
  options.names_labels = false;
  return options;
}

std::vector<DataFile> FindQuestions(const TaskOptions& options, bool is_quiet) {
  FileSearch search = {.purpose = options.purpose, .is_quiet = is_quiet};
  if (options.labels) search.taken.push_back({.path = *options.labels});
  std::vector<DataFile> files = FindDataFiles(options.data, options.reading, search);
  std::erase_if(files,
                [](const DataFile& file) { return file.path.string().ends_with("-labels.lst"); });
  return files;
}

// PIQA's labels are published apart: valid.jsonl has valid-labels.lst.
fs::path LabelsBeside(const fs::path& path) {
  return path.parent_path() / (path.stem().string() + "-labels.lst");
}

std::vector<std::string> ReadLabels(const fs::path& path) {
  std::vector<std::string> labels = ReadLines(path);
  std::erase_if(labels, IsBlank);
  return labels;
}

// Null if there is none.
OrderedJson FirstRecord(const DataFile& file, const ReadingOptions& options) {
  OrderedJson first;
  BadItems bad(options.skip_bad);
  ForEachRecord(*OpenRecords(file, ForChoices(options)), bad, [&](const RawRecord& raw, int64_t) {
    first = ParseOrderedJson(raw.json, raw.place.In(file.path));
    return false;
  });
  return first;
}

void ReadChoices(const DataFile& file, const TaskOptions& options, size_t limit, BadItems& bad,
                 std::vector<ChoiceQuestion>& questions) {
  const fs::path labels_file = options.labels.value_or(LabelsBeside(file.path));
  const bool labels_are_apart =
      options.labels || (fs::exists(labels_file) && !HasLabel(FirstRecord(file, options.reading)));
  const std::vector<std::string> labels =
      labels_are_apart ? ReadLabels(labels_file) : std::vector<std::string>();
  const auto read = [&](const RawRecord& raw, int64_t index) {
    if (questions.size() == limit || (labels_are_apart && index >= std::ssize(labels))) return true;
    const std::string source = raw.place.In(file.path);
    questions.push_back(
        ParseChoiceRecord(ParseOrderedJson(raw.json, source),
                          labels_are_apart ? std::optional(labels[index]) : std::nullopt, source));
    return true;
  };
  const int64_t records = ForEachRecord(*OpenRecords(file, ForChoices(options.reading)), bad, read);
  Require(!labels_are_apart || std::ssize(labels) == records,
          "{} has {} labels, but {} has {} records", labels_file.string(), labels.size(),
          file.path.string(), records);
}

void ReadMatches(const DataFile& file, const ReadingOptions& options, size_t limit, BadItems& bad,
                 std::vector<MatchQuestion>& questions) {
  Tally rejected;
  ForEachRecord(*OpenRecords(file, options), bad, [&](const RawRecord& raw, int64_t) {
    if (questions.size() == limit) return false;
    const Record record = ParseRecord(raw, options.columns, file.path);
    MatchQuestion question = {.chat = record.chat.value_or(Chat()),
                              .source = raw.place.In(file.path)};
    OrderedJson& messages = question.chat.messages;
    const bool ends_masked = !messages.empty() && messages.back().at("role") == "assistant" &&
                             !IsScoredReply(messages.back());
    if (record.flaw == Flaw::kRejected || ends_masked) {
      rejected.Add(question.source);
      return true;
    }
    Require(record.flaw != Flaw::kEmptyTurn,
            "{} has an empty prompt or answer; if this is a test split without labels, name the "
            "validation split's files instead",
            question.source);
    Require(record.flaw == Flaw::kNone && messages.size() > 1 &&
                messages.back().at("role") == "assistant" &&
                !messages.back().contains("tool_calls"),
            "{} needs a prompt and an answer, or messages that end with the assistant's text",
            question.source);
    question.answer = messages.back().value("content", "");
    messages.erase(messages.size() - 1);
    questions.push_back(std::move(question));
    return true;
  });
  rejected.Report("questions left out, as their last replies are rejected or masked");
}

bool EndsAsInGsm8k(const MatchQuestion& question) {
  const std::string_view answer = Trimmed(question.answer);
  return answer.substr(answer.rfind('\n') + 1).starts_with("#### ");
}

}  // namespace

bool TaskData::HasChoices(const TaskOptions& options) {
  try {
    for (const DataFile& file : FindQuestions(options, /*is_quiet=*/true)) {
      if (file.format != DataFormat::kRunningText)
        return IsChoiceRecord(FirstRecord(file, options.reading));
    }
  } catch (const Error&) {
    return false;  // Whatever reads it next names the fault.
  }
  return false;
}

std::vector<DataFile> TaskData::Files(const TaskOptions& options) {
  std::vector<DataFile> files = FindQuestions(options, /*is_quiet=*/true);
  std::vector<fs::path> labels;
  if (options.labels) labels.push_back(*options.labels);
  for (const DataFile& file : files) labels.push_back(LabelsBeside(file.path));
  for (fs::path& path : labels) {
    if (fs::is_regular_file(path)) files.push_back({.path = std::move(path)});
  }
  return files;
}

TaskData::TaskData(const TaskOptions& options) : options_(options) {
  const bool is_choice = options.kind ? options.kind == TaskKind::kChoice : HasChoices(options);
  Require<UsageError>(!is_choice || (!options.pattern && !options.max_tokens),
                      "--pattern and the limit on a reply's tokens are for --task match");
  if (options.pattern) pattern_.emplace(*options.pattern, /*anchored=*/false);
  const std::vector<DataFile> files = FindQuestions(options, /*is_quiet=*/false);
  Require<UsageError>(!options.labels || (is_choice && files.size() == 1),
                      "--labels is for --task choice, with one file of questions");
  const size_t limit = options.limit.value_or(std::numeric_limits<int64_t>::max());
  BadItems bad(options.reading.skip_bad);
  for (const DataFile& file : files) {
    Require(file.format != DataFormat::kRunningText,
            "{} is running text, but a task needs records, as in JSONL or CSV", file.path.string());
    if (is_choice) {
      ReadChoices(file, options, limit, bad, choices_);
    } else {
      ReadMatches(file, options.reading, limit, bad, matches_);
    }
  }
  bad.Report();
  Require(!choices_.empty() || !matches_.empty(), "{} has no questions",
          options.data.front().string());
  if (!is_choice && !pattern_ && std::ranges::all_of(matches_, EndsAsInGsm8k)) {
    Log("the answers end as GSM8K's do, so the last numbers are compared");
    pattern_.emplace(std::string(kNumberPattern), /*anchored=*/false);
  }
}

Task TaskData::For(const Tokenizer& tokenizer, const std::function<ChatFormat()>& format,
                   const GenerationSettings& generation, int64_t length) const {
  const TaskLimits limits = {.length = length,
                             .batch_size = options_.batch_size,
                             .parse_special = options_.parse_special,
                             .should_stop = generation.should_stop};
  if (!choices_.empty()) return MakeChoiceTask(choices_, tokenizer, limits);
  return MakeMatchTask(
      matches_, tokenizer, format(),
      {.pattern = pattern_, .max_tokens = options_.max_tokens, .generation = generation}, limits);
}

}  // namespace lapidary
