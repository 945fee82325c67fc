#include "train/data/task_data.h"

#include <algorithm>
#include <limits>

#include "train/data/choice_records.h"
#include "train/data/data_files.h"
#include "train/data/record_reader.h"
#include "util/error.h"
#include "util/log.h"
#include "util/text/record.h"
#include "util/text/text_reader.h"
#include "util/text/utf8.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

// Lets a table's reader find the header.
ColumnOptions ChoiceColumns() { return {.prompt = "prompt", .response = "choices"}; }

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
OrderedJson FirstRecord(const DataFile& file) {
  RecordReader reader(file, ChoiceColumns());
  const std::optional<RawRecord> raw = reader.Next();
  return raw ? ParseOrderedJson(raw->json, raw->place.In(file.path)) : OrderedJson();
}

void ReadChoices(const DataFile& file, const std::optional<fs::path>& named, size_t limit,
                 std::vector<ChoiceQuestion>& questions) {
  const fs::path labels_file = named.value_or(LabelsBeside(file.path));
  const bool labels_are_apart = named || (fs::exists(labels_file) && !HasLabel(FirstRecord(file)));
  const std::vector<std::string> labels =
      labels_are_apart ? ReadLabels(labels_file) : std::vector<std::string>();
  size_t records = 0;
  RecordReader reader(file, ChoiceColumns());
  while (const std::optional<RawRecord> raw = reader.Next()) {
    const size_t index = records++;
    if (questions.size() == limit || (labels_are_apart && index >= labels.size())) continue;
    const std::string source = raw->place.In(file.path);
    questions.push_back(
        ParseChoiceRecord(ParseOrderedJson(raw->json, source),
                          labels_are_apart ? std::optional(labels[index]) : std::nullopt, source));
  }
  Require(!labels_are_apart || labels.size() == records, "{} has {} labels, but {} has {} records",
          labels_file.string(), labels.size(), file.path.string(), records);
}

void ReadMatches(const DataFile& file, const ColumnOptions& columns, size_t limit,
                 std::vector<MatchQuestion>& questions) {
  RecordReader reader(file, columns);
  while (const std::optional<RawRecord> raw = reader.Next()) {
    if (questions.size() == limit) return;
    const Record record = ParseRecord(*raw, columns, file.path);
    MatchQuestion question = {.chat = record.chat.value_or(Chat()),
                              .source = raw->place.In(file.path)};
    OrderedJson& messages = question.chat.messages;
    Require(record.flaw == Flaw::kNone && messages.size() > 1 &&
                messages.back().at("role") == "assistant" &&
                !messages.back().contains("tool_calls"),
            "{} needs a prompt and an answer, or messages that end with the assistant's text",
            question.source);
    question.answer = messages.back().value("content", "");
    messages.erase(messages.size() - 1);
    questions.push_back(std::move(question));
  }
}

bool EndsAsInGsm8k(const MatchQuestion& question) {
  const std::string_view answer = Trimmed(question.answer);
  return answer.substr(answer.rfind('\n') + 1).starts_with("#### ");
}

}  // namespace

bool TaskData::HasChoices(const std::vector<fs::path>& paths) {
  std::vector<fs::path> files = {paths.front()};
  try {
    if (fs::is_directory(paths.front())) files.assign(fs::directory_iterator(paths.front()), {});
    std::ranges::sort(files);
    for (const fs::path& file : files) {
      const bool is_table = file.extension() == ".csv" || file.extension() == ".tsv";
      const bool is_json = file == paths.front() || file.extension().string().starts_with(".json");
      if (fs::is_regular_file(file) && (is_table || is_json))
        return IsChoiceRecord(
            FirstRecord({file, is_table ? DataFormat::kTable : DataFormat::kJson}));
    }
  } catch (const std::runtime_error&) {
    return false;  // Whatever reads it next names the fault.
  }
  return false;
}

TaskData::TaskData(const TaskOptions& options) : options_(options) {
  const bool is_choice =
      options.kind ? options.kind == TaskKind::kChoice : HasChoices(options.data);
  Require<UsageError>(!is_choice || (!options.pattern && !options.max_tokens),
                      "--pattern and the limit on a reply's tokens are for --task match");
  if (options.pattern) pattern_.emplace(*options.pattern, /*anchored=*/false);
  std::vector<DataFile> files = FindDataFiles(options.data, {}, options.columns);
  std::erase_if(files,
                [](const DataFile& file) { return file.path.string().ends_with("-labels.lst"); });
  Require<UsageError>(!options.labels || (is_choice && files.size() == 1),
                      "--labels is for --task choice, with one file of questions");
  const size_t limit = options.limit.value_or(std::numeric_limits<int64_t>::max());
  for (const DataFile& file : files) {
    Require(file.format != DataFormat::kRunningText,
            "{} is running text, but a task needs records, as in JSONL or CSV", file.path.string());
    if (is_choice) {
      ReadChoices(file, options.labels, limit, choices_);
    } else {
      ReadMatches(file, options.columns, limit, matches_);
    }
  }
  Require(!choices_.empty() || !matches_.empty(), "{} has no questions",
          options.data.front().string());
  if (!is_choice && !pattern_ && std::ranges::all_of(matches_, EndsAsInGsm8k)) {
    Log("the answers end as GSM8K's do, so the last numbers are compared");
    pattern_.emplace(std::string(kNumberPattern), /*anchored=*/false);
  }
}

Task TaskData::For(const Tokenizer& tokenizer, const std::function<ChatFormat()>& format,
                   const GenerationSettings& generation, int64_t length) const {
  const TaskLimits limits = {
      .length = length, .batch_size = options_.batch_size, .parse_special = options_.parse_special};
  if (!choices_.empty()) return MakeChoiceTask(choices_, tokenizer, limits);
  return MakeMatchTask(
      matches_, tokenizer, format(),
      {.pattern = pattern_, .max_tokens = options_.max_tokens, .generation = generation}, limits);
}

}  // namespace lapidary
