#include "util/tokenizer/vocabulary.h"

#include "util/tokenizer/pipeline.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

// A visible Latin-1 character stands for its own byte. The other 68 bytes, in order, are written
// from U+0100 on.
constexpr auto kByteOfCharacter = [] {
  std::array<int, 256 + 68> bytes{};
  int next = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[byte] = visible ? byte : -1;
    if (!visible) bytes[next++] = byte;
  }
  return bytes;
}();

}  // namespace

bool IsPlaceholder(const Token& token) {
  return token.spelling.starts_with("<unused") ||
         token.spelling.starts_with("<|reserved_special_token_");
}

std::optional<uint8_t> FallbackByte(std::string_view spelling) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || spelling[5] != '>') return {};
  const size_t high = kDigits.find(spelling[3]);
  const size_t low = kDigits.find(spelling[4]);
  if (high == std::string_view::npos || low == std::string_view::npos) return {};
  return high * 16 + low;
}

std::string WithSpaces(std::string_view spelling) {
  std::string text;
  for (size_t at = 0; (at = spelling.find(kSpaceMark)) != std::string_view::npos;) {
    text.append(spelling.substr(0, at)).push_back(' ');
    spelling.remove_prefix(at + kSpaceMark.size());
  }
  return text.append(spelling);
}

std::optional<std::string> ByteLevelBytes(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const auto [code_point, length] = FirstCharacter(spelling);
    if (code_point < 0 || code_point >= std::ssize(kByteOfCharacter) ||
        kByteOfCharacter[code_point] < 0) {
      return {};
    }
    bytes += static_cast<char>(kByteOfCharacter[code_point]);
    spelling.remove_prefix(length);
  }
  return bytes;
}

}  // namespace lapidary
