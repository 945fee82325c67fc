#include "util/tokenizer/word_encoder.h"

#include <algorithm>
#include <limits>
#include <string>
#include <utility>

#include "util/error.h"
#include "util/utf8.h"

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

WordMemory::Table WordMemory::Borrow() {
  const std::scoped_lock lock(mutex_);
  if (tables_.empty()) return Table(kMostSeenWords);
  Table table = std::move(tables_.back());
  tables_.pop_back();
  return table;
}

void WordMemory::Return(Table table) {
  const std::scoped_lock lock(mutex_);
  tables_.push_back(std::move(table));
}

WordEncoder::WordEncoder(const Bpe& bpe, WordMemory& memory, Encoding& output)
    : bpe_(&bpe), output_(&output), memory_(&memory), seen_(memory.Borrow()) {}

WordEncoder::~WordEncoder() { memory_->Return(std::move(seen_)); }

void WordEncoder::Encode(const TracedText& word) {
  for (size_t begin = 0, end = 0; begin < word.text.size(); begin = end) {
    end = bpe_->byte_level ? word.text.size() : JoinedEnd(bpe_->joined, word.text, begin);
    EncodeOrRecall(word.Slice(begin, end));
  }
}

std::vector<int32_t> WordEncoder::Pieces(std::string_view word) {
  Spell(word, /*with_places=*/false);
  horizon_ = static_cast<int32_t>(bpe_->id_of_rank.size());
  std::vector<int32_t> pieces;
  for (int32_t index = 0; index < std::ssize(symbols_); ++index) {
    pieces.push_back(symbols_[index].id);
    Offer(index);
  }
  while (!queue_.empty()) pieces.push_back(symbols_[ApplyNext()].id);
  return pieces;
}

void WordEncoder::EncodeOrRecall(const TracedText& word) {
  const auto emit = [&](int32_t id, ByteRange place) {
    output_->ids.push_back(id);
    if (word.traces) output_->ranges.push_back(word.Origin(place.begin, place.end));
  };
  if (word.text.size() > sizeof(WordMemory::Word::bytes)) {
    EncodeAnew(word.text, word.traces, emit);
    return;
  }
  WordMemory::Word& seen = seen_[std::hash<std::string_view>()(word.text) % kMostSeenWords];
  size_t end = 0;
  if (std::string_view(seen.bytes.data(), seen.length) == word.text) {
    for (size_t token = 0; token < seen.tokens; end = seen.ends[token++])
      emit(seen.ids[token], {.begin = end, .end = seen.ends[token]});
    return;
  }
  WordMemory::Word met = {.length = static_cast<uint8_t>(word.text.size())};
  std::ranges::copy(word.text, met.bytes.begin());
  bool fits = true;  // Not with too many tokens, or a gap where a byte has none.
  EncodeAnew(word.text, /*with_places=*/true, [&](int32_t id, ByteRange place) {
    emit(id, place);
    fits = fits && met.tokens < met.ids.size() && place.begin == end;
    if (!fits) return;
    end = met.ends[met.tokens] = place.end;
    met.ids[met.tokens++] = id;
  });
  if (fits) seen = met;
}

template <typename Emit>
void WordEncoder::EncodeAnew(std::string_view word, bool with_places, const Emit& emit) {
  if (!bpe_->id_of_word.empty()) {
    const auto whole = bpe_->id_of_word.find(std::string(word));
    if (whole != bpe_->id_of_word.end()) {
      emit(whole->second, {.begin = 0, .end = word.size()});
      return;
    }
  }
  Spell(word, with_places);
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
    const int32_t last = symbols_[index].next - 1;
    emit(symbols_[index].id,
         with_places ? ByteRange{places_[index].begin, places_[last].end} : ByteRange{});
  }
}

void WordEncoder::Spell(std::string_view word, bool with_places) {
  Require(word.size() <= kLongestWordBytes, "cannot tokenize a word of 2 GiB or more");
  symbols_.clear();
  symbols_.reserve(word.size());
  places_.clear();
  for (size_t begin = 0, end = 0; begin < word.size(); begin = end) {
    int32_t id = bpe_->id_of_byte[static_cast<uint8_t>(word[begin])];
    end = begin + 1;
    if (!bpe_->byte_level) {
      const Character character = FirstCharacter(word.substr(begin));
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
    if (with_places) places_.push_back({.begin = begin, .end = end});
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

int32_t WordEncoder::ApplyNext() {
  const int64_t candidate = queue_.top();
  queue_.pop();
  Apply(static_cast<int32_t>(candidate >> 32), static_cast<int32_t>(candidate));
  return static_cast<int32_t>(candidate);
}

void WordEncoder::DrainQueue() {
  while (!queue_.empty()) ApplyNext();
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
