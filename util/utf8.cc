#include "util/utf8.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <iterator>

namespace lapidary {
namespace {

bool IsContinuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0) == 0x80; }

}  // namespace

Character DecodeCharacter(std::string_view text) {
  int32_t code_point = -1;
  const auto bytes = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()),
                                      std::ssize(text), &code_point);
  return {.code_point = code_point, .bytes = bytes > 0 ? static_cast<size_t>(bytes) : 1};
}

Character LastCharacter(std::string_view text) {
  const std::string_view last = text.substr(CharacterStart(text, text.size() - 1));
  const Character character = FirstCharacter(last);
  return character.bytes == last.size() ? character : Character{.code_point = -1, .bytes = 1};
}

bool IsWhiteSpace(int32_t code_point) {
  if ((code_point >= '\t' && code_point <= '\r') || code_point == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(code_point);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

std::string_view TrimmedEnd(std::string_view text) {
  while (!text.empty() && IsWhiteSpace(LastCharacter(text).code_point))
    text.remove_suffix(LastCharacter(text).bytes);
  return text;
}

std::string_view Trimmed(std::string_view text) {
  while (!text.empty() && IsWhiteSpace(FirstCharacter(text).code_point))
    text.remove_prefix(FirstCharacter(text).bytes);
  return TrimmedEnd(text);
}

std::string Capitalized(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto [code_point, bytes] = FirstCharacter(text);
    std::array<uint8_t, 4> encoded{};
    const auto size = utf8proc_encode_char(
        result.empty() ? utf8proc_totitle(code_point) : utf8proc_tolower(code_point),
        encoded.data());
    result.append(encoded.begin(), encoded.begin() + size);
    text.remove_prefix(bytes);
  }
  return result;
}

int64_t CountCharacters(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, IsContinuation);
}

size_t FindInvalidUtf8(std::string_view text) {
  constexpr uint64_t kHighBits = 0x8080808080808080;
  for (size_t offset = 0; offset < text.size();) {
    uint64_t eight = kHighBits;
    if (offset + sizeof(eight) <= text.size()) std::memcpy(&eight, &text[offset], sizeof(eight));
    if ((eight & kHighBits) == 0) {  // All ASCII.
      offset += sizeof(eight);
      continue;
    }
    const Character character = FirstCharacter(text.substr(offset));
    if (character.code_point < 0) return offset;
    offset += character.bytes;
  }
  return std::string_view::npos;
}

size_t CharacterStart(std::string_view text, size_t offset) {
  for (int steps = 0; steps < 3 && offset > 0 && IsContinuation(text[offset]); ++steps) --offset;
  return offset;
}

std::string_view WholeCharacters(std::string_view text, size_t bytes) {
  while (bytes < text.size() && IsContinuation(text[bytes])) ++bytes;
  return text.substr(0, bytes);
}

}  // namespace lapidary
