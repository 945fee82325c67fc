#include "util/text/tokenizer/word_encoder.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <string>
#include <utility>

#include "util/error.h"
#include "util/text/utf8.h"

namespace lapidary {
namespace {

constexpr size_t kLongestWordBytes = std::numeric_limits<int32_t>::max() - 1;
constexpr size_t kMostSeenWords = 1 << 15;

// The end of the characters from `begin` on that merges may join.
size_t JoinedEnd(const CharacterPairs& joined, std::string_view text, size_t begin) {
  Character last = FirstCharacter(text.substr(begin));
  size_t end = begin + last.bytes;
  while (end < text.size()) {
    const Character next = FirstCharacter(text.substr(end));
    if (!joined.MayContain(last.code_point, next.code_point)) break;
    end += next.bytes;
    last = next;
  }
  return end;
}

}  // namespace

WordEncoder::WordEncoder(const Bpe& bpe, size_t text_bytes, Encoding& output)
    : bpe_(&bpe),
      output_(&output),
      seen_(std::bit_ceil(std::min(text_bytes / 8, kMostSeenWords))) {}

void WordEncoder::Encode(const TracedText& word) {
  for (size_t begin = 0, end = 0; begin < word.text.size(); begin = end) {
    end = bpe_->byte_level ? word.text.size() : JoinedEnd(bpe_->joined, word.text, begin);
    EncodeOrRecall(word.Slice(begin, end));
  }
}

void WordEncoder::EncodeOrRecall(const TracedText& word) {
  if (word.traces || word.text.size() > sizeof(Seen::bytes)) {
    EncodeAnew(word);
    return;
  }
  std::vector<int32_t>& ids = output_->ids;
  Seen& seen = seen_[std::hash<std::string_view>()(word.text) & (seen_.size() - 1)];
  if (std::string_view(seen.bytes.data(), seen.length) == word.text) {
    for (size_t index = 0; index < seen.id_count; ++index)
      ids.push_back(ids[seen.first_id + index]);
    return;
  }
  std::ranges::copy(word.text, seen.bytes.begin());
  seen.length = word.text.size();
  seen.first_id = ids.size();
  EncodeAnew(word);
  seen.id_count = ids.size() - seen.first_id;
}

void WordEncoder::EncodeAnew(const TracedText& word) {
  if (!bpe_->id_of_word.empty()) {
    const auto whole = bpe_->id_of_word.find(std::string(word.text));
    if (whole != bpe_->id_of_word.end()) {
      output_->ids.push_back(whole->second);
      if (word.traces) output_->ranges.push_back(word.Origin(0, word.text.size()));
      return;
    }
  }
  Spell(word);
  const auto count = static_cast<int32_t>(symbols_.size());
  const auto ranks = static_cast<int32_t>(bpe_->id_of_rank.size());
  // Visiting every rank pays only in a word that is long in comparison.
  const bool is_long = count > 64 + ranks / 16;
  horizon_ = is_long ? 0 : ranks;
  if (is_long) waiting_.resize(ranks);
  for (int32_t index = 0; index < count; ++index) Offer(index);
  DrainQueue();
  MergeByRank();
  for (int32_t index = 0; index < count; index = symbols_[index].next) {
    output_->ids.push_back(symbols_[index].id);
    if (word.traces) {
      output_->ranges.push_back(
          {.begin = origins_[index].begin, .end = origins_[symbols_[index].next - 1].end});
    }
  }
}

void WordEncoder::Spell(const TracedText& word) {
  Require(word.text.size() <= kLongestWordBytes, "cannot tokenize a word of 2 GiB or more");
  symbols_.clear();
  symbols_.reserve(word.text.size());
  origins_.clear();
  for (size_t begin = 0, end = 0; begin < word.text.size(); begin = end) {
    int32_t id = bpe_->id_of_byte[static_cast<uint8_t>(word.text[begin])];
    end = begin + 1;
    if (!bpe_->byte_level) {
      const Character character = FirstCharacter(word.text.substr(begin));
      const auto found = bpe_->id_of_character.find(character.code_point);
      if (found != bpe_->id_of_character.end()) {
        id = found->second;
        end = begin + character.bytes;
      }
    }
    if (id < 0) continue;
    const auto index = static_cast<int32_t>(symbols_.size());
    symbols_.push_back(
        {.id = id, .rank = MergeTable::kNone, .previous = index - 1, .next = index + 1});
    if (word.traces) origins_.push_back(word.Origin(begin, end));
  }
}

void WordEncoder::Offer(int32_t index) {
  Symbol& symbol = symbols_[index];
  symbol.rank = symbol.next == std::ssize(symbols_)
                    ? MergeTable::kNone
                    : bpe_->merges.Rank(symbol.id, symbols_[symbol.next].id);
  if (symbol.rank >= horizon_) {
    waiting_[symbol.rank].push_back(index);
  } else if (symbol.rank != MergeTable::kNone) {
    queue_.push((int64_t{symbol.rank} << 32) | index);
  }
}

void WordEncoder::Apply(int32_t rank, int32_t index) {
  Symbol& symbol = symbols_[index];
  if (symbol.rank != rank) return;
  Symbol& absorbed = symbols_[symbol.next];
  absorbed.rank = MergeTable::kNone;
  symbol.id = bpe_->id_of_rank[rank];
  symbol.next = absorbed.next;
  if (symbol.next < std::ssize(symbols_)) symbols_[symbol.next].previous = index;
  if (symbol.previous >= 0) Offer(symbol.previous);
  Offer(index);
}

void WordEncoder::DrainQueue() {
  while (!queue_.empty()) {
    const int64_t candidate = queue_.top();
    queue_.pop();
    Apply(static_cast<int32_t>(candidate >> 32), static_cast<int32_t>(candidate));
  }
}

// A merge can open the way to one of lower rank, which goes first, but never to one of its own.
void WordEncoder::MergeByRank() {
  while (horizon_ < std::ssize(bpe_->id_of_rank)) {
    const int32_t rank = horizon_++;
    std::vector<int32_t> indexes = std::exchange(waiting_[rank], {});
    if (!std::ranges::is_sorted(indexes)) std::ranges::stable_sort(indexes);
    for (const int32_t index : indexes) {
      Apply(rank, index);
      DrainQueue();
    }
  }
}

}  // namespace lapidary
