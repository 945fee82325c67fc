#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <queue>
#include <string_view>
#include <vector>

#include "util/text/tokenizer.h"
#include "util/text/tokenizer/bpe.h"
#include "util/text/tokenizer/traced_text.h"

namespace lapidary {

// The last stage of encoding: merges within one word at a time, in time O(n log n). Of the merges
// that apply, the one of lowest rank wins, and then the leftmost.
class WordEncoder {
 public:
  // `text_bytes` is about how much text will come.
  WordEncoder(const Bpe& bpe, size_t text_bytes, Encoding& output);

  // Appends the ids, and their ranges if the word is traced.
  void Encode(const TracedText& word);

 private:
  struct Symbol {
    int32_t id;
    int32_t rank;  // Of merging with the next symbol. A candidate with another rank is stale.
    int32_t previous;
    int32_t next;
  };
  // Most words have been seen before, and their ids are copied from earlier in the output.
  struct Seen {
    std::array<char, 22> bytes{};
    uint8_t length = 0;
    uint8_t id_count = 0;
    size_t first_id = 0;
  };

  void EncodeOrRecall(const TracedText& word);
  void EncodeAnew(const TracedText& word);
  void Spell(const TracedText& word);
  void Offer(int32_t index);
  void Apply(int32_t rank, int32_t index);
  void DrainQueue();
  void MergeByRank();

  const Bpe* bpe_;
  Encoding* output_;
  std::vector<Seen> seen_;
  std::vector<Symbol> symbols_;
  std::vector<ByteRange> origins_;  // By symbol.

  // Candidates below the horizon are queued as rank << 32 | index. The rest wait in their rank's
  // list, because a heap of millions misses the cache at every step.
  int32_t horizon_ = 0;
  std::priority_queue<int64_t, std::vector<int64_t>, std::greater<>> queue_;
  std::vector<std::vector<int32_t>> waiting_;
};

}  // namespace lapidary
