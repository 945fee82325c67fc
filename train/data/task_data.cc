#include "train/data/task_data.h"

#include <algorithm>

#include "train/data/choice_records.h"
#include "train/data/data_files.h"
#include "train/data/prompt_file.h"
#include "train/data/tally.h"
#include "util/error.h"
#include "util/hash.h"
#include "util/log.h"
#include "util/records/record.h"
#include "util/records/text_reader.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

// These columns let a table's reader find the header. A label counts among the choices.
ReadingOptions ForChoices(ReadingOptions options) {
  options.columns = {.prompt = "prompt", .response = "choices"};
  options.names_labels = false;
  return options;
}

std::vector<DataFile> FindQuestions(const TaskOptions& options, const TaskUse& use, bool is_quiet) {
  FileSearch search = {.purpose = use.purpose, .is_quiet = is_quiet};
  if (options.labels) search.taken.push_back({.path = *options.labels});
  std::vector<DataFile> files = FindDataFiles(options.paths, use.reading, search);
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

bool EndsMasked(const Chat& chat) {
  return !chat.messages.empty() && chat.messages.back().at("role") == "assistant" &&
         !IsScoredReply(chat.messages.back());
}

template <typename Item>
void KeepAt(const std::vector<int64_t>& positions, std::vector<Item>& items) {
  if (items.empty()) return;
  std::vector<Item> kept;
  kept.reserve(positions.size());
  for (const int64_t position : positions) kept.push_back(std::move(items[position]));
  items = std::move(kept);
}

}  // namespace

int64_t TaskData::ReadChoices(const DataFile& file, int64_t first, BadItems& bad) {
  const fs::path labels_file = options_.labels.value_or(LabelsBeside(file.path));
  const bool labels_are_apart =
      options_.labels || (fs::exists(labels_file) && !HasLabel(FirstRecord(file, use_.reading)));
  const std::vector<std::string> labels =
      labels_are_apart ? ReadLabels(labels_file) : std::vector<std::string>();
  const auto reader = OpenRecords(file, ForChoices(use_.reading));
  const auto read = [&](const RawRecord& raw, int64_t index) {
    if (labels_are_apart && index >= std::ssize(labels)) return true;
    const std::string source = raw.place.In(file.path);
    const OrderedJson record = ParseOrderedJson(raw.json, source);
    ChoiceQuestion question = ParseChoiceRecord(
        record, labels_are_apart ? std::optional(labels[index]) : std::nullopt, source);
    if (IsGeneralChoiceRecord(record))
      question.chat = AsChat(WithoutReply(ParseRecord(raw, {.needs_reply = false}, file.path)));
    if (question.chat) AddSystemPrompt(*question.chat, use_.system_prompt);
    choices_.push_back(std::move(question));
    indices_.push_back(first + index + reader->blank_rows());
    return true;
  };
  const int64_t records = ForEachRecord(*reader, bad, read);
  Require(!labels_are_apart || std::ssize(labels) == records,
          "{} has {} labels, but {} has {} records", labels_file.string(), labels.size(),
          file.path.string(), records);
  return records + reader->blank_rows();
}

int64_t TaskData::ReadMatches(const DataFile& file, int64_t first, BadItems& bad) {
  Tally rejected;
  const auto reader = OpenRecords(file, use_.reading);
  const auto read = [&](const RawRecord& raw, int64_t index) {
    const Record record = ParseRecord(raw, use_.reading.columns, file.path);
    MatchQuestion question;
    question.chat = record.chat.value_or(Chat());
    AddSystemPrompt(question.chat, use_.system_prompt);
    question.source = raw.place.In(file.path);
    if (record.flaw == Flaw::kRejected || EndsMasked(question.chat)) {
      rejected.Add(question.source);
      return true;
    }
    Require(record.flaw != Flaw::kEmptyTurn,
            "{} has an empty prompt or answer; if this is a test split without labels, name the "
            "validation split's files instead",
            question.source);
    Require(record.flaw == Flaw::kNone && !question.Turns().empty(),
            "{} needs a prompt and an answer, or messages that end with the assistant's reply",
            question.source);
    matches_.push_back(std::move(question));
    indices_.push_back(first + index + reader->blank_rows());
    return true;
  };
  const int64_t records = ForEachRecord(*reader, bad, read);
  if (!use_.is_quiet)
    rejected.Report("questions left out, as their last replies are rejected or masked");
  return records + reader->blank_rows();
}

void TaskData::KeepSample(int64_t size) {
  constexpr int64_t kMostShown = 20;
  const int64_t count = std::ssize(indices_);
  if (size >= count) return;
  const Random random = Random(use_.seed).Fork("questions");
  std::vector<int64_t> positions(size);
  for (int64_t draw = 0; draw < size; ++draw) positions[draw] = random.Shuffled(count, draw);
  std::ranges::sort(positions);
  KeepAt(positions, choices_);
  KeepAt(positions, matches_);
  KeepAt(positions, indices_);
  if (use_.is_quiet) return;
  std::string shown;
  for (int64_t draw = 0; draw < std::min(size, kMostShown); ++draw)
    shown += Format(" {}", indices_[draw]);
  Log("asking a sample of {} of the {} questions, with the indices{}{}", size, count, shown,
      size > kMostShown ? " ..." : "");
}

bool TaskData::HasChoices(const TaskOptions& options, const TaskUse& use) {
  try {
    for (const DataFile& file : FindQuestions(options, use, /*is_quiet=*/true)) {
      if (file.format != DataFormat::kRunningText)
        return IsChoiceRecord(FirstRecord(file, use.reading));
    }
  } catch (const Error&) {
    return false;  // Whatever reads it next names the fault.
  }
  return false;
}

std::vector<DataFile> TaskData::Files(const TaskOptions& options, const TaskUse& use) {
  std::vector<DataFile> files = FindQuestions(options, use, /*is_quiet=*/true);
  std::vector<fs::path> labels;
  if (options.labels) labels.push_back(*options.labels);
  for (const DataFile& file : files) labels.push_back(LabelsBeside(file.path));
  for (fs::path& path : labels) {
    if (fs::is_regular_file(path)) files.push_back({.path = std::move(path)});
  }
  return files;
}

TaskData::TaskData(const TaskOptions& options, const TaskUse& use) : options_(options), use_(use) {
  const bool is_choice =
      options.kind ? options.kind == TaskKind::kChoice : HasChoices(options, use);
  Require<UsageError>(!is_choice || (!options.pattern && !options.max_tokens),
                      "--pattern and the limit on a reply's tokens are for --task match");
  const std::vector<DataFile> files = FindQuestions(options, use, use.is_quiet);
  Require<UsageError>(!options.labels || (is_choice && files.size() == 1),
                      "--labels is for --task choice, with one file of questions");
  int64_t records = 0;
  BadItems bad(use.reading.skip_bad);
  for (const DataFile& file : files) {
    Require(file.format != DataFormat::kRunningText,
            "{} is running text, but a task needs records, as in JSONL or CSV", file.path.string());
    records += is_choice ? ReadChoices(file, records, bad) : ReadMatches(file, records, bad);
  }
  if (!use.is_quiet) bad.Report();
  Require(!choices_.empty() || !matches_.empty(), "{} has no questions",
          options.paths.front().string());
  if (!is_choice) SettleMatches();
  if (options.limit) KeepSample(*options.limit);
}

void TaskData::SettleMatches() {
  if (options_.pattern) {
    pattern_.emplace(*options_.pattern, /*anchored=*/false);
  } else if (std::ranges::all_of(matches_, EndsAsInGsm8k)) {
    if (!use_.is_quiet) Log("the answers end as GSM8K's do, so the last numbers are compared");
    pattern_.emplace(std::string(kNumberPattern), /*anchored=*/false);
  }
  kind_ = KindOfAnswers(matches_, pattern_);
}

std::optional<TaskData> TaskData::OfHeldOut(const Corpus& corpus, const TaskOptions& options,
                                            const TaskUse& use) {
  constexpr int64_t kUsualLimit = 200;
  TaskData data;
  data.options_ = options;
  data.use_ = use;
  data.use_.is_quiet = !options.has_settings();
  corpus.Read(Split::kValidation, [&](const Passage& passage) {
    const DataFile& file = corpus.file(passage.file);
    if (file.format == DataFormat::kRunningText) return;
    MatchQuestion question;
    question.chat = corpus.Parse(passage).chat.value_or(Chat());
    question.source = passage.place.In(file.path);
    if (question.Turns().empty() || EndsMasked(question.chat)) return;
    data.indices_.push_back(std::ssize(data.matches_));
    data.matches_.push_back(std::move(question));
  });
  if (data.matches_.empty()) return std::nullopt;
  data.SettleMatches();
  // Free text seldom matches to the letter, and reasoning takes long to write.
  if (!options.has_settings() &&
      (data.kind_ == AnswerKind::kText || data.pattern_ || corpus.stats().has_reasoning()))
    return std::nullopt;
  data.KeepSample(options.limit.value_or(kUsualLimit));
  return data;
}

uint64_t TaskData::Fingerprint() const {
  Hasher hasher;
  hasher.Add(options_.pattern.value_or("")).Add(options_.max_tokens.value_or(0));
  for (const ChoiceQuestion& question : choices_)
    hasher.Add(ToJsonLine({question.prompt, question.choices, question.label}));
  for (const MatchQuestion& question : matches_)
    hasher.Add(ToJsonLine({Json(question.chat.messages), Json(question.chat.tools)}));
  return hasher.digest();
}

void TaskData::KeepFewToShow() {
  constexpr int64_t kQuestions = 3;
  constexpr int64_t kTokens = 64;
  KeepSample(kQuestions);
  options_.max_tokens = kTokens;
  pattern_.reset();
}

Task TaskData::For(const Tokenizer& tokenizer, const std::function<ChatFormat()>& format,
                   const GenerationSettings& generation, int64_t length, bool is_chat_model) const {
  const TaskLimits limits = {.length = length,
                             .batch_size = options_.batch_size.value_or(0),
                             .parse_special = use_.parse_special,
                             .should_stop = generation.should_stop};
  if (!choices_.empty()) {
    const bool as_replies =
        is_chat_model && std::ranges::any_of(choices_, [](const ChoiceQuestion& question) {
          return question.chat.has_value();
        });
    return MakeChoiceTask(choices_, tokenizer, limits,
                          as_replies ? std::optional(format()) : std::nullopt);
  }
  return MakeMatchTask(matches_, tokenizer, format(),
                       {.kind = kind_,
                        .pattern = pattern_,
                        .max_tokens = options_.max_tokens,
                        .generation = generation},
                       limits);
}

}  // namespace lapidary
