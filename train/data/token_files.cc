#include "train/data/token_files.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

#include "evals/tasks/classifier.h"
#include "evals/tasks/match_task.h"
#include "train/data/judged_replies.h"
#include "train/data/pass_progress.h"
#include "train/data/tally.h"
#include "util/error.h"
#include "util/hash.h"
#include "util/integer.h"
#include "util/io/file.h"
#include "util/io/file_checksum.h"
#include "util/records/record.h"

namespace lapidary {
namespace {

constexpr int64_t kBatchBytesPerThread = int64_t{2} << 20;
// Text in which every two neighbours may join, such as DNA, is cut regardless after this much.
constexpr size_t kLongestUncutBytes = size_t{1} << 20;

// A record, or a part of a running text, that one thread tokenizes.
struct Task {
  int64_t file;
  RecordPlace place;
  bool starts_document;
  bool ends_document;
  std::string content;

  DocumentKind kind = DocumentKind::kRunningText;
  std::vector<Example> examples;  // Only a chat or a pair has several. Text has no labels.
  std::string refusal;            // Why there are none.
  int64_t text_bytes = 0;
  int64_t control_strings = 0;
  int64_t unprompted_replies = 0;
};

struct ChecksummedFile {
  explicit ChecksummedFile(const std::filesystem::path& path) : file(path) {}

  void Write(std::span<const std::byte> bytes) {
    file.Write(bytes);
    checksum.Add(bytes);
  }

  AtomicFile file;
  StreamChecksum checksum;
};

class Writer {
 public:
  Writer(const Corpus& corpus, const Tokenizer* tokenizer, const ChatFormat* chat_format,
         ThreadPool& pool, const TokenFilePaths& paths, const DocumentDigests& held_out)
      : corpus_(&corpus),
        tokenizer_(tokenizer),
        chat_format_(chat_format),
        pool_(&pool),
        held_out_(&held_out),
        words_(paths.words),
        index_(paths.index) {}

  void Add(const Passage& passage) {
    uncut_ += passage.content;
    size_t cut = passage.ends_document ? uncut_.size() : tokenizer_->LastCut(uncut_);
    if (uncut_.size() - cut >= kLongestUncutBytes) cut = uncut_.size();
    if (cut == 0) return;
    batch_.push_back({.file = passage.file,
                      .place = passage.place,
                      .starts_document = std::exchange(between_documents_, passage.ends_document),
                      .ends_document = passage.ends_document,
                      .content = uncut_.substr(0, cut)});
    uncut_.erase(0, cut);
    batch_bytes_ += static_cast<int64_t>(cut + sizeof(Task));
    if (batch_bytes_ >= kBatchBytesPerThread * pool_->threads()) Flush();
  }

  void Commit(uint64_t key) {
    Flush();
    refused_.Report("records skipped as unfit for the chat template");
    copies_.Report("examples left out of training, as they have the tokens of validation examples");
    if (unprompted_.count() > 0) {
      Log("chats with a reply that does not follow the template's generation prompt, so that the "
          "model will not be prompted as it is trained: {}, such as {}; --chat-template-kwargs may "
          "change that prompt",
          unprompted_.count(), unprompted_.first());
    }
    summary_.key = key;
    summary_.words_checksum = words_.checksum.digest();
    summary_.index_checksum = index_.checksum.digest();
    for (AtomicFile* file : {&words_.file, &index_.file}) {
      file->Write(std::as_bytes(std::span(&summary_, 1)));
      file->Commit();
    }
  }

 private:
  void Flush() {
    pool_->ParallelFor(std::ssize(batch_),
                       [&](int64_t task, int /*worker*/) { Tokenize(batch_[task]); });
    for (const Task& task : batch_) Write(task);
    batch_.clear();
    batch_bytes_ = 0;
  }

  void Tokenize(Task& task) const {
    if (!IsRecord(task)) {
      TokenizeText(task.content, task);
      return;
    }
    Record record =
        corpus_->Parse({.file = task.file, .content = task.content, .place = task.place});
    if (record.answers) {
      TokenizeClassified(record, task);
    } else if (record.replies != Replies::kGood) {
      TokenizeForJudging(record, task);
    } else if (record.chat) {
      TokenizeChat(record, task);
    } else if (record.input_ids.empty()) {
      task.kind = DocumentKind::kTextRecord;
      TokenizeText(record.text, task);
      for (Example& example : task.examples) {
        std::vector<int32_t>& ids = example.input_ids;
        if (!ids.empty() && ids.back() != tokenizer_->eos_id()) ids.push_back(tokenizer_->eos_id());
      }
    } else {
      task.kind = record.labels.empty() ? DocumentKind::kIds : DocumentKind::kIdsWithLabels;
      task.examples.push_back(
          {.input_ids = std::move(record.input_ids), .labels = std::move(record.labels)});
    }
  }

  void TokenizeClassified(const Record& record, Task& task) const {
    task.kind = DocumentKind::kClassified;
    task.text_bytes = std::ssize(record.text);
    Example& example = task.examples.emplace_back();
    example.input_ids = EncodeToClassify(*tokenizer_, record.text, corpus_->parse_special());
    const std::vector<float> answer = corpus_->labels().AnswerOf(record);
    example.labels = {static_cast<int32_t>(answer.size())};
    for (const float value : answer) example.labels.push_back(std::bit_cast<int32_t>(value));
  }

  void TokenizeForJudging(Record& record, Task& task) const {
    task.text_bytes = std::ssize(record.AllText());
    try {
      if (record.replies == Replies::kToSample) {
        task.kind = DocumentKind::kPrompt;
        TakeFirstAnswer(record.chat.value());
        task.examples.push_back(
            {.input_ids = chat_format_->EncodePrompt(record.chat.value(), corpus_->parse_special()),
             .labels = WordsOfRecord(task)});
      } else {
        task.kind = record.verdict.value_or(true) ? DocumentKind::kChosen : DocumentKind::kRejected;
        task.examples =
            EncodeJudgedReplies(record, tokenizer_, chat_format_, corpus_->parse_special());
      }
    } catch (const Error& error) {
      task.refusal = error.what();
    }
  }

  // How many words follow; then the file, the length in bytes, and the JSON.
  static std::vector<int32_t> WordsOfRecord(const Task& task) {
    const auto bytes = static_cast<int32_t>(task.content.size());
    const auto count = static_cast<int32_t>(2 + DivideRoundingUp(bytes, sizeof(int32_t)));
    std::vector<int32_t> words = {count, static_cast<int32_t>(task.file), bytes};
    words.resize(1 + count);
    std::memcpy(&words[3], task.content.data(), bytes);
    return words;
  }

  void TokenizeChat(const Record& record, Task& task) const {
    try {
      EncodedChat encoded = chat_format_->Encode(
          *record.chat,
          {.parse_special = corpus_->parse_special(), .score_prompts = corpus_->score_prompts()});
      task.examples = std::move(encoded.examples);
      task.unprompted_replies = encoded.unprompted_replies;
      task.control_strings = encoded.control_strings;
    } catch (const Error& error) {
      task.refusal = error.what();
    }
    task.kind = DocumentKind::kChat;
    task.text_bytes = std::ssize(record.AllText());
  }

  void TokenizeText(std::string_view text, Task& task) const {
    if (task.starts_document) text = tokenizer_->WithoutLeadingBos(text);
    if (!corpus_->parse_special()) task.control_strings = tokenizer_->CountControlStrings(text);
    if (task.control_strings > 0 && task.starts_document && chat_format_ != nullptr &&
        chat_format_->IsRenderedChat(text)) {
      task.refusal = Format(
          "the text is a chat that is already rendered in the model's format, but its markers "
          "would be trained as plain text; --parse-special makes them control tokens, and records "
          "of \"messages\" would train only the replies");
      return;
    }
    const std::vector<int32_t>& ids = task.examples.emplace_back().input_ids =
        tokenizer_->Encode(text, corpus_->parse_special(), !task.starts_document);
    task.text_bytes = std::ssize(text);
    if (task.starts_document && tokenizer_->bos_id() < 0 && !ids.empty()) {
      // Nothing predicts the first token, so its bytes would flatter the bits per byte.
      task.text_bytes -= std::ssize(tokenizer_->Decode(std::span(ids).first(1)));
    }
  }

  std::string PlaceOf(const Task& task) const {
    const std::filesystem::path& path = corpus_->file(task.file).path;
    return IsRecord(task) ? task.place.In(path) : path.string();
  }
  bool IsRecord(const Task& task) const {
    return corpus_->file(task.file).format != DataFormat::kRunningText;
  }

  void Write(const Task& task) {
    if (!task.refusal.empty()) {
      const std::string cause = Format("{}: {}", PlaceOf(task), task.refusal);
      Require(IsRecord(task), "{}", cause);
      Require(corpus_->skips_bad(), "{}. --skip-bad leaves out and counts such records", cause);
      refused_.Add(cause);
    }
    if (task.unprompted_replies > 0) unprompted_.Add(PlaceOf(task));
    const auto is_held_out = [&](const Example& example) {
      return IsRecord(task) && !held_out_->empty() &&
             held_out_->contains(DigestOf(example.input_ids));
    };
    const bool loses_pair = IsJudged(task.kind) && std::ranges::any_of(task.examples, is_held_out);
    bool is_used = false;
    for (const Example& example : task.examples) {
      if (loses_pair || is_held_out(example)) {
        copies_.Add(PlaceOf(task));
      } else {
        WriteExample(task, IsJudged(task.kind) && is_used ? DocumentKind::kRejected : task.kind,
                     example);
        is_used = true;
      }
    }
    if (task.ends_document) ++summary_.records;
    if (is_used) {
      summary_.text_bytes += task.text_bytes;
      summary_.control_strings += task.control_strings;
    } else {
      ++summary_.records_left_out;
    }
    progress_.Advance(std::ssize(task.content));
  }

  void WriteExample(const Task& task, DocumentKind kind, const Example& example) {
    const std::vector<int32_t>& ids = example.input_ids;
    const std::vector<int32_t>& labels = example.labels;
    if (task.starts_document) {
      entry_ = {.first_word = summary_.words, .tokens = 0, .kind = static_cast<int64_t>(kind)};
    }
    words_.Write(std::as_bytes(std::span(ids)));
    words_.Write(std::as_bytes(std::span(labels)));
    entry_.tokens += std::ssize(ids);
    summary_.words += std::ssize(ids) + std::ssize(labels);
    summary_.tokens += std::ssize(ids);
    if (!IsIds(task.kind) && !ids.empty() && std::ranges::max(ids) > summary_.max_text_id) {
      summary_.max_text_id = std::ranges::max(ids);
      summary_.max_text_id_file = task.file;
    }
    if (task.ends_document) {
      index_.Write(std::as_bytes(std::span(&entry_, 1)));
      ++summary_.documents;
      if (IsText(task.kind)) ++summary_.texts;
    }
  }

  const Corpus* corpus_;
  const Tokenizer* tokenizer_;
  const ChatFormat* chat_format_;
  ThreadPool* pool_;
  const DocumentDigests* held_out_;
  ChecksummedFile words_;
  ChecksummedFile index_;
  PassProgress progress_{"tokenizing"};

  std::string uncut_;
  bool between_documents_ = true;
  std::vector<Task> batch_;
  int64_t batch_bytes_ = 0;
  DocumentEntry entry_{};
  TokenSummary summary_;
  Tally refused_;
  Tally copies_;
  Tally unprompted_;
};

}  // namespace

Passage PassageOf(std::span<const int32_t> words) {
  return {.file = words[0],
          .content = {reinterpret_cast<const char*>(words.subspan(2).data()),
                      static_cast<size_t>(words[1])}};
}

uint64_t DigestOf(std::span<const int32_t> ids) {
  return Hasher().Add(std::as_bytes(ids)).digest();
}

void WriteTokenFiles(const Corpus& corpus, Split split, const Tokenizer* tokenizer,
                     const ChatFormat* chat_format, ThreadPool& pool, const TokenFilePaths& paths,
                     uint64_t key, const DocumentDigests& held_out) {
  Writer writer(corpus, tokenizer, chat_format, pool, paths, held_out);
  corpus.Read(split, [&](const Passage& passage) { writer.Add(passage); });
  writer.Commit(key);
}

}  // namespace lapidary
