#include "train/data/corpus.h"

#include <algorithm>

#include "train/data/hold_out.h"
#include "train/data/pass_progress.h"
#include "train/data/record_reader.h"
#include "util/error.h"
#include "util/hash.h"
#include "util/log.h"
#include "util/random.h"
#include "util/text/record.h"
#include "util/text/text_reader.h"
#include "util/text/utf8.h"

namespace lapidary {
namespace {

constexpr int64_t kPassageBytes = int64_t{256} << 10;

std::filesystem::file_time_type ModificationTime(const std::filesystem::path& path) {
  std::error_code gone;
  return std::filesystem::last_write_time(path, gone);
}

}  // namespace

Corpus::Corpus(const DataOptions& options)
    : seed_(options.seed),
      parse_special_(options.parse_special),
      score_prompts_(options.score_prompts),
      pretraining_(options.pretraining),
      columns_{.prompt = options.prompt_column,
               .response = options.response_column,
               .text = options.text_column} {
  Require<UsageError>(!options.data.empty(), "--data needs at least one file or folder");
  const double asked = options.val_fraction.value_or(0);
  Require<UsageError>(asked >= 0 && asked < 1,
                      "--val-fraction is {}, but must be at least 0 and below 1", asked);
  Require<UsageError>(
      columns_.prompt.empty() || NormalName(columns_.prompt) != NormalName(columns_.response),
      "--prompt-column and --response-column must name different columns");
  const std::vector<DataFile> val_files =
      FindDataFiles(options.val_data, options.exclude, columns_);
  const std::vector<DataFile> files =
      FindDataFiles(options.data, options.exclude, columns_, val_files);

  Hasher hasher;
  PassProgress progress("checking the data");
  for (const DataFile& file : files) Scan(file, /*is_val_data=*/false, hasher, progress);
  Require(total_.text_bytes + total_.ids > 0, "{} has no record to use: {}",
          options.data.front().string(),
          census_.dropped() > 0 ? census_.DescribeDropped() : "it is empty");
  for (const DataFile& file : val_files) Scan(file, /*is_val_data=*/true, hasher, progress);
  census_.LogNotices(has_chats_);

  if (val_files.empty()) HoldOut(options);
  MeasureValidation();

  for (const Source& source : sources_) hasher.Add(source.tail_bytes);
  if (held_out_records_ > 0) hasher.Add(held_out_records_).Add(seed_);
  fingerprint_ = hasher.digest();
}

void Corpus::Scan(const DataFile& file, bool is_val_data, Hasher& hasher, PassProgress& progress) {
  sources_.push_back(
      {.file = file, .modified = ModificationTime(file.path), .is_val_data = is_val_data});
  Source& source = sources_.back();
  const bool is_text = file.format == DataFormat::kRunningText;
  if (is_text) {
    TextReader reader(file.path);
    for (std::string_view text; !(text = reader.Read(kPassageBytes)).empty();) {
      hasher.Add(text);
      source.length += std::ssize(text);
      progress.Advance(std::ssize(text));
    }
    total_.text_bytes += source.length;
    census_.AddRunningText(file.path);
  } else {
    ScanRecords(std::ssize(sources_) - 1, hasher, progress);
    if (!is_val_data) records_ += source.length;
  }
  source.digest = hasher.Add(is_text ? 0 : 1).Add(is_val_data ? 1 : 0).Add(source.length).digest();
}

std::vector<std::pair<std::filesystem::path, uint64_t>> Corpus::FileDigests() const {
  std::vector<std::pair<std::filesystem::path, uint64_t>> digests;
  digests.reserve(sources_.size());
  for (const Source& source : sources_) digests.emplace_back(source.file.path, source.digest);
  return digests;
}

void Corpus::ScanRecords(int64_t index, Hasher& hasher, PassProgress& progress) {
  Source& source = sources_[index];
  const std::filesystem::path& path = source.file.path;
  RecordReader reader(source.file, columns_);
  if (reader.title_rows() > 0) {
    Log("{}: rows skipped above the header: {}", path.string(), reader.title_rows());
  }
  while (const std::optional<RawRecord> raw = reader.Next()) {
    progress.Advance(std::ssize(raw->json));
    const Record record = Parse({.file = index, .content = raw->json, .place = raw->place});
    census_.Add(record, path, raw->place);
    if (record.flaw != Flaw::kNone) {
      source.dropped.push_back(source.length + std::ssize(source.dropped));
      continue;
    }
    hasher.Add(record.text);
    if (record.chat) {
      hasher.Add(record.chat->messages.dump()).Add(record.chat->tools.dump());
      has_chats_ = true;
    }
    for (const std::vector<int32_t>* ids : {&record.input_ids, &record.labels}) {
      hasher.Add(std::as_bytes(std::span(*ids)));
      if (ids->empty() || std::ranges::max(*ids) <= max_id_) continue;
      max_id_ = std::ranges::max(*ids);
      max_id_origin_ = raw->place.In(path);
    }
    total_.Add(record);
    longest_ids_ = std::max(longest_ids_, std::ssize(record.input_ids));
    ++source.length;
  }
}

Record Corpus::Parse(const Passage& passage) const {
  const DataFile& source = file(passage.file);
  ColumnOptions columns = columns_;
  // Corpora come as JSON. A table with "text" beside other columns is more likely a set of labels.
  columns.any_metadata = pretraining_ && source.format == DataFormat::kJson;
  return ParseRecord({.json = passage.content, .place = passage.place}, columns, source.path);
}

void Corpus::HoldOut(const DataOptions& options) {
  // Evaluation runs many times, so a large corpus gives up only enough for a steady figure.
  constexpr double kDefaultFraction = 0.1;
  constexpr int64_t kSteadyRecords = 32;
  constexpr int64_t kBytesPerToken = 4;
  const double fraction = options.val_fraction.value_or(std::min(
      kDefaultFraction, static_cast<double>(options.default_val_bytes) /
                            static_cast<double>(total_.text_bytes + total_.ids * kBytesPerToken)));
  if (fraction == 0) return;
  held_out_records_ = HeldOutRecords(records_, fraction);
  if (!options.val_fraction) {
    held_out_records_ = std::max(
        held_out_records_, std::min(kSteadyRecords, HeldOutRecords(records_, kDefaultFraction)));
  }
  std::vector<Source*> texts;
  std::vector<int64_t> lengths;
  for (Source& source : sources_) {
    if (source.file.format != DataFormat::kRunningText) continue;
    texts.push_back(&source);
    lengths.push_back(source.length);
  }
  const std::vector<int64_t> tails =
      HeldOutTails(lengths, fraction, Random(seed_).Fork("held-out files"));
  for (size_t index = 0; index < texts.size(); ++index) texts[index]->tail_bytes = tails[index];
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
  return {.text_bytes = total_.text_bytes - validation_.text_bytes,
          .ids = total_.ids - validation_.ids};
}

void Corpus::Read(Split split, const std::function<void(const Passage&)>& visit) const {
  ReadWhile(split, [&](const Passage& passage) {
    visit(passage);
    return true;
  });
}

std::optional<Chat> Corpus::FirstChat(Split split) const {
  std::optional<Chat> chat;
  if (!has_chats_) return chat;
  ReadWhile(split, [&](const Passage& passage) {
    if (file(passage.file).format != DataFormat::kRunningText) chat = Parse(passage).chat;
    return !chat;
  });
  return chat;
}

void Corpus::ReadWhile(Split split, const std::function<bool(const Passage&)>& visit) const {
  const Random shuffle = Random(seed_).Fork("held-out records");
  const bool wants_validation = split == Split::kValidation;
  int64_t record = 0;
  for (int64_t index = 0; index < std::ssize(sources_); ++index) {
    const Source& source = sources_[index];
    const bool is_text = source.file.format == DataFormat::kRunningText;
    const bool is_divided = (is_text ? source.tail_bytes : held_out_records_) > 0;
    if (!is_divided && source.is_val_data != wants_validation) continue;
    Require(ModificationTime(source.file.path) == source.modified,
            "{} changed while it was being read; run the command again", source.file.path.string());
    if (is_text) {
      ReadRunningText(index, split, visit);
      continue;
    }
    RecordReader reader(source.file, columns_);
    for (int64_t seen = 0; const std::optional<RawRecord> raw = reader.Next(); ++seen) {
      if (std::ranges::binary_search(source.dropped, seen)) continue;
      const bool is_wanted = !is_divided || (shuffle.Shuffled(records_, record++) <
                                             held_out_records_) == wants_validation;
      if (is_wanted && !visit({.file = index, .content = raw->json, .place = raw->place})) return;
    }
  }
}

void Corpus::ReadRunningText(int64_t index, Split split,
                             const std::function<bool(const Passage&)>& visit) const {
  const Source& source = sources_[index];
  TextReader reader(source.file.path);
  int64_t position = 0;
  const auto read_until = [&](int64_t end, bool wanted) {
    while (position < end) {
      const std::string_view text = reader.Read(std::min(kPassageBytes, end - position));
      Require(!text.empty(), "{} shrank while it was being read", source.file.path.string());
      position += std::ssize(text);
      if (wanted) visit({.file = index, .content = text, .ends_document = position >= end});
    }
  };
  read_until(source.is_val_data ? 0 : source.length - source.tail_bytes, split == Split::kTrain);
  if (split == Split::kValidation) read_until(source.length, true);
}

std::vector<std::string> Corpus::TokenizerSample(int64_t budget_bytes) const {
  constexpr int64_t kChunkBytes = 2048;
  if (text_bytes(Split::kTrain) == 0) return {};
  const double chance =
      static_cast<double>(budget_bytes) / static_cast<double>(text_bytes(Split::kTrain));
  const Random random = Random(seed_).Fork("tokenizer sample");
  std::vector<std::string> chunks;
  uint64_t passages = 0;
  Read(Split::kTrain, [&](const Passage& passage) {
    // A record's text is shorter than its JSON, so it need not be parsed unless a chunk is drawn.
    const Random draws = random.Fork(passages++);
    std::vector<int64_t> starts;
    for (int64_t start = 0; start < std::ssize(passage.content); start += kChunkBytes) {
      if (draws.Uniform(start) < chance) starts.push_back(start);
    }
    if (starts.empty()) return;
    const std::string text = file(passage.file).format == DataFormat::kRunningText
                                 ? std::string(passage.content)
                                 : Parse(passage).AllText();
    for (const int64_t start : starts) {
      const size_t begin = WholeCharacters(text, start).size();
      const std::string_view chunk = WholeCharacters(text, start + kChunkBytes).substr(begin);
      if (!chunk.empty()) chunks.emplace_back(chunk);
    }
  });
  return chunks;
}

}  // namespace lapidary
