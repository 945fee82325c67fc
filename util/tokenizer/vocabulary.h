#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lapidary {

struct Token {
  std::string spelling;
  // The rest describe added tokens, which are cut out of text whole, before any merging.
  bool is_added = false;
  bool is_control = false;
  bool is_extra = false;     // The model's own vocabulary lacks it.
  bool normalized = false;   // It is looked for after the normalizer has run.
  bool lstrip = false;       // It swallows the white space before it.
  bool rstrip = false;       // It swallows the white space after it.
  bool single_word = false;  // It does not count next to a letter, a digit or an underscore.
};

struct Vocabulary {
  std::vector<Token> tokens;                   // By id.
  std::vector<std::array<int32_t, 3>> merges;  // The ids of left, right and result, by priority.
  int32_t bos_id = -1;                         // What the post-processor puts before text.
  int32_t unknown_id = -1;
};

// Whether it is spelt as the tokens with which Gemma and Llama 3 only hold a place.
bool IsPlaceholder(const Token& token);

// The byte that a spelling such as "<0x0A>" stands for.
std::optional<uint8_t> FallbackByte(std::string_view spelling);

// The text that any other byte-fallback spelling stands for.
std::string WithSpaces(std::string_view spelling);

// The bytes that a byte-level spelling stands for, unless it has a character that stands for none.
std::optional<std::string> ByteLevelBytes(std::string_view spelling);

}  // namespace lapidary
