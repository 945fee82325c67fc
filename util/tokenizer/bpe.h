#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "util/tokenizer/character_pairs.h"
#include "util/tokenizer/merge_table.h"
#include "util/tokenizer/pipeline.h"
#include "util/tokenizer/vocabulary.h"

namespace lapidary {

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
