#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace lapidary {

struct Character {
  int32_t code_point;  // Negative for a byte that starts no valid character.
  size_t bytes;
};

Character DecodeCharacter(std::string_view text);

// The character at the start of `text`, which is not empty.
inline Character FirstCharacter(std::string_view text) {
  const auto first = static_cast<uint8_t>(text[0]);
  return first < 0x80 ? Character{.code_point = first, .bytes = 1} : DecodeCharacter(text);
}

// The character at the end of `text`, which is not empty.
Character LastCharacter(std::string_view text);

// Unicode's White_Space property.
bool IsWhiteSpace(int32_t code_point);

// Without such characters at the end, or at either end.
std::string_view TrimmedEnd(std::string_view text);
std::string_view Trimmed(std::string_view text);

// Of valid UTF-8: the first character in title case, and the rest in lower case.
std::string Capitalized(std::string_view text);

int64_t CountCharacters(std::string_view text);

// The offset of the first byte that is not valid UTF-8, or npos.
size_t FindInvalidUtf8(std::string_view text);

// The start of the character that holds the byte at `offset`.
size_t CharacterStart(std::string_view text, size_t offset);

// The first `bytes` bytes of `text`, and the rest of a character that they would cut.
std::string_view WholeCharacters(std::string_view text, size_t bytes);

}  // namespace lapidary
