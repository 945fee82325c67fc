#include "train/data/corpus.h"

#include <algorithm>
#include <map>

#include "train/data/pass_progress.h"
#include "util/error.h"
#include "util/io/json_values.h"
#include "util/log.h"
#include "util/random.h"
#include "util/records/record.h"
#include "util/records/text_reader.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

void Check(const DataOptions& options) {
  Require<UsageError>(!options.paths.empty(), "--data needs at least one file or folder");
  const double asked = options.val_fraction.value_or(0);
  Require<UsageError>(asked >= 0 && asked < 1,
                      "--val-fraction is {}, but must be at least 0 and below 1", asked);
  Require<UsageError>(options.prompt_column.empty() ||
                          NormalName(options.prompt_column) != NormalName(options.response_column),
                      "--prompt-column and --response-column must name different columns");
  Require<UsageError>(
      !options.label_column.empty() || (options.label_separator.empty() && !options.label_type),
      "--label-separator and --label-type need --label-column");
  Require<UsageError>(FindInvalidUtf8(options.document_separator) == std::string::npos,
                      "--document-separator is not UTF-8 text");
}

// A shell passes '\n' on as two characters. A command such as \newpage stays as it is.
std::string WithEscapesRead(std::string_view text) {
  constexpr std::string_view kLetters = "nrtf";
  constexpr std::string_view kMeanings = "\n\r\t\f";
  std::string read;
  while (!text.empty()) {
    const bool starts_word = text.size() > 2 && text[2] >= 'a' && text[2] <= 'z';
    const bool is_escape = text.size() > 1 && text[0] == '\\' &&
                           kLetters.find(text[1]) != std::string_view::npos && !starts_word;
    read += is_escape ? kMeanings[kLetters.find(text[1])] : text[0];
    text.remove_prefix(is_escape ? 2 : 1);
  }
  return read;
}

std::string WhatRecordsNeed(Replies replies) {
  if (replies == Replies::kPaired) {
    return Format(
        R"(. This objective needs the columns "chosen" and "rejected"; replies that each have a )"
        R"("label" are for --objective kto)");
  }
  return replies == Replies::kJudged ? R"(. kto needs a "label" of true or false beside each )"
                                       R"(reply, or the columns "chosen" and "rejected")"
                                     : "";
}

struct SplitFiles {
  std::vector<DataFile> training;
  std::vector<DataFile> validation;
};

SplitFiles FindSplitFiles(const DataOptions& options, const DataUse& use,
                          const ReadingOptions& reading) {
  FileSearch search = {.purpose = Purpose::kValidation,
                       .run_folder = use.run_folder,
                       .knows_layouts = !use.splits_plainly};
  SplitFiles files;
  files.validation = FindDataFiles(options.val_data, reading, search);
  for (DataFile& file : files.validation) file.is_validation = true;
  const bool validates = options.val_data.empty() && !options.val_fraction;
  search.purpose = validates ? Purpose::kTrainingAndValidation : Purpose::kTraining;
  if (use.evaluating) search.purpose = Purpose::kTest;
  if (search.knows_layouts) search.taken = use.task_files;
  search.taken.insert(search.taken.end(), files.validation.begin(), files.validation.end());
  for (DataFile& file : FindDataFiles(options.paths, reading, search))
    (file.is_validation ? files.validation : files.training).push_back(std::move(file));
  return files;
}

}  // namespace

ReadingOptions ReadingOf(const DataOptions& options, const DataUse& use) {
  const std::string& separator = options.document_separator;
  return {.columns = {.prompt = options.prompt_column,
                      .response = options.response_column,
                      .text = options.text_column,
                      .label = options.label_column,
                      .label_separator = options.label_separator,
                      .needs_reply = use.replies != Replies::kToSample,
                      .replies = use.replies.value_or(Replies::kGood),
                      .keeps_all = use.replies == Replies::kToSample},
          .exclude = options.exclude,
          .document_separator = use.splits_plainly ? separator : WithEscapesRead(separator),
          .as_text = options.as_text,
          .skip_bad = options.skip_bad,
          .allows_pipes = use.run_folder.empty()};
}

DataOptions Undivided(DataOptions options) {
  options.val_data.clear();
  options.val_fraction = 0;
  return options;
}

Corpus::Corpus(const DataOptions& options, const DataUse& use)
    : seed_(use.seed),
      parse_special_(options.parse_special),
      score_prompts_(options.score_prompts),
      pretraining_(use.pretraining),
      keeps_unjudged_(use.keeps_unjudged),
      system_prompt_(use.system_prompt),
      reading_(ReadingOf(options, use)),
      has_copies_in_validation_(use.splits_plainly) {
  Check(options);
  const SplitFiles files = FindSplitFiles(options, use, reading_);
  ScanApart(files.training, files.validation, use);
  if (!use.replies && stats().LikelyReplies() != Replies::kGood) {
    reading_.columns.replies = stats().LikelyReplies();
    ScanApart(files.training, files.validation, use);
  }
  if (totals_.size.text_bytes + totals_.size.ids == 0) {
    totals_.bad.Report();
    Fail("{} has no record to use: {}{}", options.paths.front().string(),
         stats().dropped() > 0 ? stats().DescribeDropped() : "it is empty, or all was skipped",
         keeps_unjudged_ ? "" : WhatRecordsNeed(replies()));
  }
  PassProgress progress("checking the validation data");
  for (const DataFile& file : files.validation) Scan(file, {}, progress);
  totals_.bad.Report();
  totals_.copies.Report("left out of training, as copies of the validation or task data");
  totals_.undivided.Report(Format("files in which --document-separator finds only one document"));
  stats().LogNotices(has_chats());
  if (!options.label_column.empty())
    totals_.labels.Settle(options.label_type, options.label_column);

  if (files.validation.empty()) HoldOut(options, use);
  keys_ = std::vector<uint64_t>();
  strata_ = std::vector<uint64_t>();
  openings_ = std::vector<Opening>();
  MeasureValidation();

  Hasher hasher = totals_.hasher;
  for (const Source& source : sources_) hasher.Add(source.tail_bytes);
  if (held_out_records_ > 0) hasher.Add(held_out_records_).Add(seed_);
  if (labels().classifier().present()) hasher.Add(Name(labels().classifier().kind));
  if (replies() != Replies::kGood) hasher.Add(static_cast<uint64_t>(replies()));
  fingerprint_ = hasher.digest();
}

void Corpus::ScanApart(const std::vector<DataFile>& training,
                       const std::vector<DataFile>& validation, const DataUse& use) {
  HeldOutKeys validation_keys;
  if (!use.splits_plainly) AddKeys(validation, validation_keys);
  HeldOutKeys held_out_keys = validation_keys;
  if (!use.splits_plainly) AddKeys(use.task_files, held_out_keys);
  // Whoever asks for all of the training data to be scored wants to see it learnt by heart.
  if (!ScanTraining(training, held_out_keys) && totals_.copies.count() > 0) {
    has_copies_in_validation_ = !ScanTraining(training, validation_keys);
    if (has_copies_in_validation_) ScanTraining(training, {});
    Log("all of the training data is in the {} too, so that score will show what the model has "
        "memorised, and not how it does on new data",
        has_copies_in_validation_ ? "validation data" : "task's questions");
  }
}

// A fault is passed over here, and named by whatever reads the file for its content.
void Corpus::AddKeys(const std::vector<DataFile>& files, HeldOutKeys& keys) const {
  BadItems passed_over(/*are_skipped=*/true);
  for (const DataFile& file : files) {
    try {
      if (file.format == DataFormat::kRunningText) {
        TextKey key;
        TextReader reader(file.path);
        for (std::string_view text; !(text = reader.Read(kPassageBytes)).empty();) key.Add(text);
        keys.Add({key.digest()});
        continue;
      }
      ForEachRecord(*OpenRecords(file, reading_), passed_over, [&](const RawRecord& raw, int64_t) {
        const Record record = Parse(file, raw);
        if (record.flaw == Flaw::kNone || record.flaw == Flaw::kUnjudged)
          keys.Add(CopyKeysOf(record));
        return true;
      });
    } catch (const Error& error) {
      passed_over.AddFile(error);
    }
  }
}

bool Corpus::ScanTraining(const std::vector<DataFile>& files, const HeldOutKeys& held_out) {
  sources_.clear();
  keys_.clear();
  strata_.clear();
  openings_.clear();
  totals_ = Totals();
  totals_.bad = BadItems(reading_.skip_bad);
  PassProgress progress("checking the data");
  for (const DataFile& file : files) Scan(file, held_out, progress);
  return totals_.size.text_bytes + totals_.size.ids > 0;
}

void Corpus::Scan(const DataFile& file, const HeldOutKeys& held_out, PassProgress& progress) {
  Source source = {.file = file, .modified = ModificationTime(file.path)};
  const Totals before = totals_;
  const size_t keys_before = keys_.size();
  const bool is_text = file.format == DataFormat::kRunningText;
  try {
    Require(reading_.columns.label.empty() || (!is_text && file.format != DataFormat::kDocuments),
            "{} is plain text, which has no column of labels", file.path.string());
    Require(replies() == Replies::kGood || keeps_unjudged_ || !is_text,
            "{} is running text, but this objective needs records, as in JSONL or CSV",
            file.path.string());
    is_text ? ScanRunningText(source, progress) : ScanRecords(source, held_out, progress);
  } catch (const Error& error) {
    totals_ = before;
    keys_.resize(keys_before);
    strata_.resize(std::min(strata_.size(), keys_before));
    while (!openings_.empty() && openings_.back().record >= keys_before) openings_.pop_back();
    totals_.bad.AddFile(error);
    return;
  }
  if (is_text && held_out.Overlap({source.key})) {
    totals_ = before;
    totals_.copies.Add(file.path);
    return;
  }
  totals_.hasher.Add(is_text ? 0 : 1).Add(file.is_validation ? 1 : 0).Add(source.length);
  source.digest = totals_.hasher.digest();
  sources_.push_back(std::move(source));
}

void Corpus::ScanRunningText(Source& source, PassProgress& progress) {
  TextReader reader(source.file.path);
  TextKey key;
  for (std::string_view text; !(text = reader.Read(kPassageBytes)).empty();) {
    totals_.hasher.Add(text);
    key.Add(text);
    source.length += std::ssize(text);
    progress.Advance(std::ssize(text));
  }
  source.key = key.digest();
  totals_.size.text_bytes += source.length;
  totals_.stats.AddRunningText(source.file.path);
}

void Corpus::ScanRecords(Source& source, const HeldOutKeys& held_out, PassProgress& progress) {
  const std::filesystem::path& path = source.file.path;
  const std::unique_ptr<RecordReader> reader = OpenRecords(source.file, reading_);
  if (reader->title_rows() > 0) {
    Log("{}: rows skipped above the header: {}", path.string(), reader->title_rows());
  }
  const int64_t records =
      ForEachRecord(*reader, totals_.bad, [&](const RawRecord& raw, int64_t index) {
        progress.Advance(std::ssize(raw.json));
        const Record record = Parse(source.file, raw);
        const CopyKeys keys = record.flaw == Flaw::kNone ? CopyKeysOf(record) : CopyKeys();
        if (held_out.Overlap(keys)) {
          totals_.copies.Add(raw.place.In(path));
          return true;
        }
        totals_.stats.Add(record, path, raw.place);
        if (record.flaw != Flaw::kNone) return true;
        totals_.Add(record, path, raw.place);
        if (replies() == Replies::kToSample) totals_.hasher.Add(raw.json);  // Rewards read it all.
        source.fates.resize(index, Fate::kDropped);
        source.fates.push_back(source.file.is_validation ? Fate::kValidation : Fate::kTrain);
        ++source.length;
        if (source.file.is_validation) return true;
        for (const uint64_t key : keys.openings) openings_.push_back({keys_.size(), key});
        keys_.push_back(keys.whole);
        if (record.answers)
          strata_.push_back(
              record.answers->empty() ? 0 : Hasher().Add(record.answers->front()).digest());
        return true;
      });
  if (source.file.format == DataFormat::kDocuments && records == 1) totals_.undivided.Add(path);
}

void Corpus::Totals::Add(const Record& record, const std::filesystem::path& path,
                         RecordPlace place) {
  AddContent(record, path, place);
  for (const Record& rejected : record.rejected) AddContent(rejected, path, place);
  if (record.replies == Replies::kJudged) hasher.Add(record.verdict.value_or(true) ? 1 : 0);
  size.Add(record);
}

void Corpus::Totals::AddContent(const Record& record, const std::filesystem::path& path,
                                RecordPlace place) {
  hasher.Add(record.text);
  if (record.answers) {
    hasher.Add(Json(*record.answers).dump());
    labels.Add(record, place.In(path));
  }
  if (record.chat) {
    hasher.Add(record.chat->messages.dump()).Add(record.chat->tools.dump());
    if (!record.chat->arguments.is_null()) hasher.Add(record.chat->arguments.dump());
    has_chats = true;
  }
  for (const std::vector<int32_t>* ids : {&record.input_ids, &record.labels}) {
    hasher.Add(std::as_bytes(std::span(*ids)));
    if (ids->empty() || std::ranges::max(*ids) <= max_id) continue;
    max_id = std::ranges::max(*ids);
    max_id_origin = place.In(path);
  }
  longest_ids = std::max(longest_ids, std::ssize(record.input_ids));
}

std::vector<std::pair<std::filesystem::path, uint64_t>> Corpus::FileDigests() const {
  std::vector<std::pair<std::filesystem::path, uint64_t>> digests;
  digests.reserve(sources_.size());
  for (const Source& source : sources_) digests.emplace_back(source.file.path, source.digest);
  return digests;
}

Record Corpus::Parse(const Passage& passage) const {
  return Parse(file(passage.file), {.json = passage.content, .place = passage.place});
}

Record Corpus::Parse(const DataFile& file, const RawRecord& raw) const {
  ColumnOptions columns = file.format == DataFormat::kDocuments
                              ? ColumnOptions{.replies = replies()}
                              : reading_.columns;
  // A table with "text" beside other columns is more likely a set of labels than a corpus.
  columns.any_metadata =
      pretraining_ && file.format != DataFormat::kTable && file.format != DataFormat::kWorkbook;
  Record record = ParseRecord(raw, columns, file.path);
  if (keeps_unjudged_ && record.flaw != Flaw::kNone) {
    columns.replies = Replies::kGood;
    record = ParseRecord(raw, columns, file.path);
  }
  if (record.chat) AddSystemPrompt(*record.chat, system_prompt_);
  for (Record& rejected : record.rejected) {
    if (rejected.chat) AddSystemPrompt(*rejected.chat, system_prompt_);
  }
  return record;
}

void Corpus::HoldOut(const DataOptions& options, const DataUse& use) {
  // Evaluation runs many times, so a large corpus gives up only enough for a steady figure.
  constexpr double kDefaultFraction = 0.1;
  constexpr int64_t kBytesPerToken = 4;
  constexpr int64_t kSteadyJudgements = 100;  // Each record then gives only one figure.
  const int64_t steady_records =
      replies() == Replies::kGood ? use.steady_records : kSteadyJudgements;
  const int64_t bytes = totals_.size.text_bytes + totals_.size.ids * kBytesPerToken;
  const double fraction = options.val_fraction.value_or(std::min(
      kDefaultFraction, static_cast<double>(use.default_val_bytes) / static_cast<double>(bytes)));
  if (fraction == 0) return;
  JoinOpenings(openings_, keys_);
  if (use.splits_plainly) ForgetCopies();
  const int64_t records = std::ssize(keys_);
  held_out_records_ = HeldOutRecords(records, fraction);
  if (!options.val_fraction) {
    held_out_records_ = std::max(
        held_out_records_, std::min(steady_records, HeldOutRecords(records, kDefaultFraction)));
  }
  const Random shuffle = Random(seed_).Fork("held-out records");
  const bool has_classes =
      !strata_.empty() && labels().classifier().kind != ClassifierKind::kNumber;
  std::vector<bool> is_held_out(records);
  if (held_out_records_ > 0) {
    is_held_out = has_classes ? PickStratified(keys_, strata_, held_out_records_, shuffle)
                              : PickHeldOut(keys_, held_out_records_, shuffle);
  }
  size_t record = 0;
  for (Source& source : sources_) {
    for (Fate& fate : source.fates) {
      if (fate == Fate::kTrain && is_held_out[record++]) fate = Fate::kValidation;
    }
  }
  HoldOutText(fraction, is_held_out);
}

void Corpus::ForgetCopies() {
  uint64_t next = 0;
  for (uint64_t& key : keys_) key = next++;
  for (Source& source : sources_) source.key = next++;
}

// The copies of a text are divided alike, and one that is also a record goes where that does.
void Corpus::HoldOutText(double fraction, const std::vector<bool>& is_record_held_out) {
  std::map<uint64_t, std::vector<Source*>> copies;
  for (Source& source : sources_) {
    if (source.file.format == DataFormat::kRunningText) copies[source.key].push_back(&source);
  }
  for (size_t record = 0; record < keys_.size(); ++record) {
    const auto same = copies.extract(keys_[record]);
    if (same.empty() || !is_record_held_out[record]) continue;
    for (Source* source : same.mapped()) source->tail_bytes = source->length;
  }
  std::vector<uint64_t> keys;
  std::vector<int64_t> lengths;
  for (const Source& source : sources_) {
    if (!copies.contains(source.key) || copies[source.key].front() != &source) continue;
    keys.push_back(source.key);
    lengths.push_back(source.length);
  }
  const std::vector<int64_t> tails =
      HeldOutTails(lengths, fraction, Random(seed_).Fork("held-out files"));
  for (size_t index = 0; index < keys.size(); ++index) {
    for (Source* source : copies[keys[index]]) {
      source->tail_bytes =
          tails[index] == lengths[index] ? source->length : std::min(tails[index], source->length);
    }
  }
}

void Corpus::MeasureValidation() {
  Read(Split::kValidation, [&](const Passage& passage) {
    if (file(passage.file).format == DataFormat::kRunningText) {
      validation_.text_bytes += std::ssize(passage.content);
    } else {
      validation_.Add(Parse(passage));
    }
  });
}

void Corpus::Size::Add(const Record& record) {
  text_bytes += std::ssize(record.AllText());
  ids += std::ssize(record.input_ids);
}

Corpus::Size Corpus::SizeOf(Split split) const {
  if (split == Split::kValidation) return validation_;
  return {.text_bytes = totals_.size.text_bytes - validation_.text_bytes,
          .ids = totals_.size.ids - validation_.ids};
}

}  // namespace lapidary
