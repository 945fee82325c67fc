// How a corpus streams its splits back from their files, once corpus.cc has checked and divided
// them.

#include <algorithm>

#include "train/data/corpus.h"
#include "util/error.h"
#include "util/io/input.h"
#include "util/io/json_values.h"
#include "util/random.h"
#include "util/records/record.h"
#include "util/records/text_reader.h"
#include "util/utf8.h"

namespace lapidary {

std::filesystem::file_time_type Corpus::ModificationTime(const std::filesystem::path& path) {
  std::error_code gone;
  return std::filesystem::last_write_time(Rereadable(path), gone);
}

void Corpus::Read(Split split, const std::function<void(const Passage&)>& visit) const {
  ReadWhile(split, [&](const Passage& passage) {
    visit(passage);
    return true;
  });
}

std::optional<Chat> Corpus::FirstChat(Split split) const {
  std::optional<Chat> chat;
  if (!has_chats()) return chat;
  ReadWhile(split, [&](const Passage& passage) {
    if (file(passage.file).format == DataFormat::kRunningText) return true;
    if (Record record = Parse(passage); record.verdict != false) chat = std::move(record.chat);
    return !chat;
  });
  return chat;
}

void Corpus::ReadWhile(Split split, const std::function<bool(const Passage&)>& visit) const {
  for (int64_t index = 0; index < std::ssize(sources_); ++index) {
    if (sources_[index].file.format == DataFormat::kRunningText) {
      ReadRunningText(index, split, visit);
    } else if (!ReadRecords(index, split, visit)) {
      return;
    }
  }
}

void Corpus::Source::RequireUnchanged(bool seems_so) const {
  Require(seems_so && ModificationTime(file.path) == modified,
          "{} changed while it was being read; run the command again", file.path.string());
}

bool Corpus::ReadRecords(int64_t index, Split split,
                         const std::function<bool(const Passage&)>& visit) const {
  const Source& source = sources_[index];
  const Fate wanted = split == Split::kTrain ? Fate::kTrain : Fate::kValidation;
  int64_t left = std::ranges::count(source.fates, wanted);
  if (left == 0) return true;
  source.RequireUnchanged();
  const std::unique_ptr<RecordReader> reader = OpenRecords(source.file, reading_);
  for (auto fate = source.fates.begin(); left > 0; ++fate) {
    std::optional<RawRecord> raw;
    try {
      raw = reader->Next();
    } catch (const BadItem&) {
      if (*fate != Fate::kDropped) throw;
    }
    if (*fate != wanted) continue;
    if (!raw) source.RequireUnchanged(false);
    --left;
    if (!visit({.file = index, .content = raw->json, .place = raw->place})) return false;
  }
  return true;
}

void Corpus::ReadRunningText(int64_t index, Split split,
                             const std::function<bool(const Passage&)>& visit) const {
  const Source& source = sources_[index];
  if (source.tail_bytes == 0 && source.file.is_validation != (split == Split::kValidation)) return;
  source.RequireUnchanged();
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
  read_until(source.file.is_validation ? 0 : source.length - source.tail_bytes,
             split == Split::kTrain);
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
