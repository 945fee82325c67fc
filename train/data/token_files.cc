#include "train/data/token_files.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "train/data/pass_progress.h"
#include "util/error.h"
#include "util/io/file.h"
#include "util/text/record.h"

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
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;
  int64_t text_bytes = 0;
  int64_t control_strings = 0;
};

template <typename Value>
void WriteValue(AtomicFile& file, const Value& value) {
  file.Write(std::as_bytes(std::span(&value, 1)));
}

class Writer {
 public:
  Writer(const Corpus& corpus, const Tokenizer* tokenizer, const ChatFormat* chat_format,
         ThreadPool& pool, const TokenFilePaths& paths)
      : corpus_(&corpus),
        tokenizer_(tokenizer),
        chat_format_(chat_format),
        pool_(&pool),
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
    summary_.key = key;
    for (AtomicFile* file : {&words_, &index_}) {
      WriteValue(*file, summary_);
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
    if (corpus_->file(task.file).format == DataFormat::kRunningText) {
      TokenizeText(task.content, task);
      return;
    }
    Record record =
        corpus_->Parse({.file = task.file, .content = task.content, .place = task.place});
    if (record.chat) {
      TokenizeChat(record, task);
    } else if (record.input_ids.empty()) {
      task.kind = DocumentKind::kTextRecord;
      TokenizeText(record.text, task);
      if (!task.ids.empty() && task.ids.back() != tokenizer_->eos_id()) {
        task.ids.push_back(tokenizer_->eos_id());
      }
    } else {
      task.kind = record.labels.empty() ? DocumentKind::kIds : DocumentKind::kIdsWithLabels;
      task.ids = std::move(record.input_ids);
      task.labels = std::move(record.labels);
    }
  }

  void TokenizeChat(const Record& record, Task& task) const {
    try {
      EncodedChat encoded = chat_format_->Encode(
          *record.chat,
          {.parse_special = corpus_->parse_special(), .score_prompts = corpus_->score_prompts()});
      task.ids = std::move(encoded.example.input_ids);
      task.labels = std::move(encoded.example.labels);
      task.control_strings = encoded.control_strings;
    } catch (const Error& error) {
      Fail("{}: {}", task.place.In(corpus_->file(task.file).path), error.what());
    }
    task.kind = DocumentKind::kChat;
    task.text_bytes = std::ssize(record.AllText());
  }

  void TokenizeText(std::string_view text, Task& task) const {
    if (task.starts_document) text = tokenizer_->WithoutLeadingBos(text);
    task.ids = tokenizer_->Encode(text, corpus_->parse_special(), !task.starts_document);
    task.text_bytes = std::ssize(text);
    if (task.starts_document && tokenizer_->bos_id() < 0 && !task.ids.empty()) {
      // Nothing predicts the first token, so its bytes would flatter the bits per byte.
      task.text_bytes -= std::ssize(tokenizer_->Decode(std::span(task.ids).first(1)));
    }
    if (!corpus_->parse_special()) task.control_strings = tokenizer_->CountControlStrings(text);
  }

  void Write(const Task& task) {
    if (task.starts_document) {
      entry_ = {.first_word = summary_.words, .tokens = 0, .kind = static_cast<int64_t>(task.kind)};
    }
    words_.Write(std::as_bytes(std::span(task.ids)));
    words_.Write(std::as_bytes(std::span(task.labels)));
    entry_.tokens += std::ssize(task.ids);
    summary_.words += std::ssize(task.ids) + std::ssize(task.labels);
    summary_.tokens += std::ssize(task.ids);
    summary_.text_bytes += task.text_bytes;
    summary_.control_strings += task.control_strings;
    if (!IsIds(task.kind) && !task.ids.empty() &&
        std::ranges::max(task.ids) > summary_.max_text_id) {
      summary_.max_text_id = std::ranges::max(task.ids);
      summary_.max_text_id_file = task.file;
    }
    if (task.ends_document) {
      WriteValue(index_, entry_);
      ++summary_.documents;
      if (IsText(task.kind)) ++summary_.texts;
    }
    progress_.Advance(std::ssize(task.content));
  }

  const Corpus* corpus_;
  const Tokenizer* tokenizer_;
  const ChatFormat* chat_format_;
  ThreadPool* pool_;
  AtomicFile words_;
  AtomicFile index_;
  PassProgress progress_{"tokenizing"};

  std::string uncut_;
  bool between_documents_ = true;
  std::vector<Task> batch_;
  int64_t batch_bytes_ = 0;
  DocumentEntry entry_{};
  TokenSummary summary_;
};

}  // namespace

void WriteTokenFiles(const Corpus& corpus, Split split, const Tokenizer* tokenizer,
                     const ChatFormat* chat_format, ThreadPool& pool, const TokenFilePaths& paths,
                     uint64_t key) {
  Writer writer(corpus, tokenizer, chat_format, pool, paths);
  corpus.Read(split, [&](const Passage& passage) { writer.Add(passage); });
  writer.Commit(key);
}

}  // namespace lapidary
