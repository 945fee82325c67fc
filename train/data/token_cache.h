#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "train/data/corpus.h"
#include "train/data/token_files.h"
#include "util/io/file.h"
#include "util/thread_pool.h"
#include "util/tokenizer/tokenizer.h"

namespace lapidary {

// The tokens of a file of running text or of a record. Text has no BOS and no labels.
struct Document {
  DocumentKind kind;
  std::span<const int32_t> ids;
  std::span<const int32_t> labels;  // Of a text to classify, its answer; of a prompt, its record.
  // The inputs that it has as a whole, each with a token to follow: text is fed BOS first, if the
  // tokenizer has one, and otherwise the first token is never a target.
  int64_t positions;
};

// One split of a corpus as tokens, mapped from disk.
class TokenCache {
 public:
  // Tokenizes into `folder`, unless the files there were made from the same corpus, tokenizer,
  // template and options. The tokenizer may be null if the corpus has no text, and the format if it
  // has no chats. No argument need outlive this. The training split leaves out examples that the
  // validation split has too, and so may tokenize that first.
  TokenCache(const Corpus& corpus, Split split, const Tokenizer* tokenizer,
             const ChatFormat* chat_format, ThreadPool& pool, const std::filesystem::path& folder,
             bool may_write = true);

  Split split() const { return split_; }
  // Whether each chosen reply counts only together with the rejected one after it.
  bool has_pairs() const { return has_pairs_; }
  int64_t tokens() const { return summary_.tokens; }
  int64_t text_bytes() const { return summary_.text_bytes; }
  // There are no chats and no input_ids records, so bits per byte means something.
  bool all_text() const { return summary_.texts == summary_.documents; }
  int32_t bos_id() const { return bos_id_; }

  // Of the split, with each running text as one.
  int64_t records() const { return summary_.records; }
  // Those that the template refused, or that have the tokens of validation examples.
  int64_t records_left_out() const { return summary_.records_left_out; }
  // A chat gives one for each of its examples.
  int64_t documents() const { return summary_.documents; }
  Document document(int64_t index) const;
  // The positions that the longest record needs whole, or 0 if all is running text.
  int64_t longest_record() const;
  // For a pass over everything: what has been read stops counting as this process's memory.
  void Release() const;

  // Whether something has written to its files since they were checked. It must then not be read.
  bool has_changed() const;

  // Covers this split's text, and the input_ids records of both splits.
  void RequireIdsBelow(int64_t vocab_size, std::string_view owner = "model") const;

 private:
  TokenCache(const Corpus& corpus, Split split);
  void Open(const Corpus& corpus, const Tokenizer* tokenizer, const ChatFormat* chat_format,
            ThreadPool& pool, const std::filesystem::path& folder, bool may_write);
  DocumentDigests RecordDigests() const;
  // Returns false unless the files have that key and, if it `verifies`, their checksums.
  bool Map(const TokenFilePaths& paths, uint64_t key, bool verifies);

  Split split_;
  bool has_pairs_;
  int32_t bos_id_ = -1;
  int32_t max_id_;
  std::string max_id_origin_;
  TokenSummary summary_;
  std::unique_ptr<MappedFile> words_;
  std::unique_ptr<MappedFile> index_;
  std::vector<std::function<bool()>> changes_;  // A test for each file.
};

// The --seq-len that keeps records whole, within reason and within the model's limit.
int64_t DefaultSeqLen(const TokenCache& cache, int64_t model_max_positions);
// The same for the chats alone, and with no model to limit it. It is 0 without chats.
int64_t SeqLenForChats(const TokenCache& cache);

inline constexpr int64_t kTokensBetweenReleases = 1 << 22;

}  // namespace lapidary
