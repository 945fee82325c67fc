#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <unordered_set>

#include "train/data/corpus.h"
#include "util/chat/chat_format.h"
#include "util/thread_pool.h"
#include "util/tokenizer/tokenizer.h"

// The two files behind a TokenCache, in the machine's byte order. Both end with the same
// TokenSummary, so a pair that is damaged or comes from two different runs is recognised.
namespace lapidary {

inline constexpr int64_t kTokenFilesVersion = 4;

struct TokenFilePaths {
  std::filesystem::path words;  // int32: each document's ids, then its labels if it has its own.
  // After a text to classify come the length of its answer, and that answer in fp32. After a prompt
  // comes its record in the same way, as PassageOf reads it.
  std::filesystem::path index;  // A DocumentEntry for each document.
};

enum class DocumentKind : uint8_t {
  kRunningText,
  kTextRecord,
  kIds,
  kIdsWithLabels,
  kChat,
  kClassified,
  kChosen,  // Of a pair, whose rejected reply follows. Or else a reply that is judged good.
  kRejected,
  kPrompt,  // To sample replies to.
};

constexpr bool IsText(DocumentKind kind) {
  return kind == DocumentKind::kRunningText || kind == DocumentKind::kTextRecord;
}

constexpr bool IsIds(DocumentKind kind) {
  return kind == DocumentKind::kIds || kind == DocumentKind::kIdsWithLabels;
}

constexpr bool IsJudged(DocumentKind kind) {
  return kind == DocumentKind::kChosen || kind == DocumentKind::kRejected;
}

// Such a document makes no sense without its start, so it is never divided.
constexpr bool HasPrompt(DocumentKind kind) {
  return kind == DocumentKind::kChat || kind == DocumentKind::kPrompt || IsJudged(kind);
}

constexpr bool HasLabels(DocumentKind kind) {
  return kind == DocumentKind::kIdsWithLabels || kind == DocumentKind::kChat || IsJudged(kind);
}

// The record behind a prompt, for Corpus::Parse, from the words that follow its ids and their
// length.
Passage PassageOf(std::span<const int32_t> words);

struct DocumentEntry {
  int64_t first_word;
  int64_t tokens;
  int64_t kind;  // A DocumentKind, widened so that no padding is written.
};

struct TokenSummary {
  uint64_t key = 0;
  uint64_t words_checksum = 0;  // Of all before the summary, as is the next.
  uint64_t index_checksum = 0;
  int64_t words = 0;
  int64_t documents = 0;
  int64_t records = 0;           // A chat may give several documents.
  int64_t records_left_out = 0;  // Those among them that gave none.
  int64_t tokens = 0;
  int64_t text_bytes = 0;
  int64_t texts = 0;            // The documents that are neither chats nor ids.
  int64_t control_strings = 0;  // Those that stayed text.
  int64_t max_text_id = -1;
  int64_t max_text_id_file = 0;

  bool operator==(const TokenSummary&) const = default;
};

// Digests of documents' ids.
using DocumentDigests = std::unordered_set<uint64_t>;
uint64_t DigestOf(std::span<const int32_t> ids);

// Tokenizes the split in parallel, holding a few megabytes of it at a time. A record's examples
// that are among `held_out` are left out.
void WriteTokenFiles(const Corpus& corpus, Split split, const Tokenizer* tokenizer,
                     const ChatFormat* chat_format, ThreadPool& pool, const TokenFilePaths& paths,
                     uint64_t key, const DocumentDigests& held_out);

}  // namespace lapidary
