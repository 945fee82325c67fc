#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <mutex>
#include <queue>
#include <string_view>
#include <vector>

#include "util/tokenizer/bpe.h"
#include "util/tokenizer/tokenizer.h"
#include "util/tokenizer/traced_text.h"

namespace lapidary {

// Most words have been seen before, in this text or an earlier one. A table of them is lent to one
// encoder at a time, so there come to be as many tables as threads.
class WordMemory {
 public:
  struct Word {
    std::array<char, 22> bytes{};
    uint8_t length = 0;
    uint8_t tokens = 0;
    std::array<uint8_t, 8> ends{};  // Of each token, in bytes.
    std::array<int32_t, 8> ids{};
  };
  using Table = std::vector<Word>;  // By hash. A word takes the place of the one before it.

  Table Borrow();
  void Return(Table table);

 private:
  std::mutex mutex_;
  std::vector<Table> tables_;
};

// The last stage of encoding: merges within one word at a time, in time O(n log n). Of the merges
// that apply, the one of lowest rank wins, and then the leftmost.
class WordEncoder {
 public:
  // `memory` serves this `bpe` alone.
  WordEncoder(const Bpe& bpe, WordMemory& memory, Encoding& output);
  ~WordEncoder();
  WordEncoder(const WordEncoder&) = delete;
  WordEncoder& operator=(const WordEncoder&) = delete;

  // Appends the ids, and their ranges if the word is traced.
  void Encode(const TracedText& word);
  // Every token that merging passes through, from the word's characters on, perhaps with repeats.
  std::vector<int32_t> Pieces(std::string_view word);

 private:
  struct Symbol {
    int32_t id;
    int32_t rank;  // Of merging with the next symbol. A candidate with another rank is stale.
    int32_t previous;
    int32_t next;
  };

  void EncodeOrRecall(const TracedText& word);
  // Calls emit(id, place) for each token, with its place in the word if `with_places`.
  template <typename Emit>
  void EncodeAnew(std::string_view word, bool with_places, const Emit& emit);
  void Spell(std::string_view word, bool with_places);
  void Offer(int32_t index);
  void Apply(int32_t rank, int32_t index);
  // Returns the index of the candidate's symbol.
  int32_t ApplyNext();
  void DrainQueue();
  void MergeByRank();

  const Bpe* bpe_;
  Encoding* output_;
  WordMemory* memory_;
  WordMemory::Table seen_;
  std::vector<Symbol> symbols_;
  std::vector<ByteRange> places_;  // By symbol.

  // Candidates below the horizon are queued as rank << 32 | index. The rest wait in their rank's
  // list, because a heap of millions misses the cache at every step.
  int32_t horizon_ = 0;
  std::priority_queue<int64_t, std::vector<int64_t>, std::greater<>> queue_;
  std::vector<std::vector<int32_t>> waiting_;
};

}  // namespace lapidary
