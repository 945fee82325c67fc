#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "util/tokenizer/character_pairs.h"
#include "util/tokenizer/pipeline.h"
#include "util/tokenizer/vocabulary.h"

namespace lapidary {

// The rank of each pair of ids that merges. Encoding spends most of its time here, so it is one
// flat array with linear probing.
class MergeTable {
 public:
  static constexpr int32_t kNone = -1;

  explicit MergeTable(size_t capacity) : slots_(std::bit_ceil(2 * capacity + 1)) {}

  void Set(int32_t left, int32_t right, int32_t rank) {
    slots_[Find(left, right)] = {.left = left, .right = right, .rank = rank};
  }
  int32_t Rank(int32_t left, int32_t right) const { return slots_[Find(left, right)].rank; }

 private:
  struct Slot {
    int32_t left = 0;
    int32_t right = 0;
    int32_t rank = kNone;
  };

  size_t Find(int32_t left, int32_t right) const {
    const uint64_t key = (static_cast<uint64_t>(left) << 24) ^ static_cast<uint64_t>(right);
    for (size_t probe = (key * 0x9E3779B97F4A7C15) >> 36;; ++probe) {
      const size_t index = probe & (slots_.size() - 1);
      const Slot& slot = slots_[index];
      if (slot.rank == kNone || (slot.left == left && slot.right == right)) return index;
    }
  }

  std::vector<Slot> slots_;
};

// The tables of byte-pair encoding, over bytes or over characters. None leads to a control token.
struct Bpe {
  // `source` names the file in messages.
  Bpe(const Vocabulary& vocabulary, const Pipeline& pipeline, std::string_view source);

  bool byte_level;
  std::array<int32_t, 256> id_of_byte{};  // -1 for a byte that is dropped.
  std::unordered_map<int32_t, int32_t> id_of_character;
  std::unordered_map<std::string, int32_t> id_of_word;  // Filled for `ignore_merges` alone.
  MergeTable merges;
  std::vector<int32_t> id_of_rank;
  // Over characters: those that a merge joins. Between any others, text can be encoded apart.
  CharacterPairs joined;
};

}  // namespace lapidary
