#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lapidary {

// U+2581, which stands for a space in the spelling of a byte-fallback token.
inline constexpr std::string_view kSpaceMark = "\xE2\x96\x81";
inline constexpr int32_t kSpaceMarkCodePoint = 0x2581;

// What happens to text before merging, in the order in which it happens.
struct Pipeline {
  enum class Prefix : uint8_t { kNever, kFirst, kAlways };
  enum class Digits : uint8_t { kUncut, kRuns, kSingle };

  // The normalizer, for the text between added tokens that are not `normalized`.
  bool nfc = false;
  bool prepends_mark = false;
  bool marks_spaces = false;

  // The pre-tokenizer, for the text between all added tokens.
  bool metaspace = false;          // Marks spaces.
  Prefix prefix = Prefix::kNever;  // Which pieces get a leading space, unless they have one.
  bool splits_at_marks = false;
  Digits digits = Digits::kUncut;
  std::string pattern;  // Matches a word. Only byte-level tokenizers have one.

  bool byte_level = false;     // Else characters are merged, and unknown ones fall back to bytes.
  bool ignore_merges = false;  // A word that is in the vocabulary is taken whole.
};

}  // namespace lapidary
