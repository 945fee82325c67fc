#include "util/jinja/python_string.h"

#include <array>
#include <cstring>

#include <utf8proc.h>

#include "util/error.h"
#include "util/jinja/budget.h"
#include "util/utf8.h"

namespace lapidary::jinja {
namespace {

bool IsSeparator(int32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

bool IsSpace(int32_t code_point) {
  return (code_point >= '\t' && code_point <= '\r') || (code_point >= 0x1c && code_point <= 0x1f) ||
         code_point == 0x85 || IsSeparator(code_point);
}

bool IsLineBreak(int32_t code_point) {
  return (code_point >= '\n' && code_point <= '\r') || (code_point >= 0x1c && code_point <= 0x1e) ||
         code_point == 0x85 || code_point == 0x2028 || code_point == 0x2029;
}

bool IsCased(int32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

// The offset of the first character at or after `offset` that fails the test.
template <typename Test>
size_t SkipWhile(std::string_view text, size_t offset, const Test& test) {
  while (offset < text.size()) {
    const Character character = FirstCharacter(text.substr(offset));
    if (!test(character.code_point)) break;
    offset += character.bytes;
  }
  return offset;
}

std::vector<Text> SplitWords(const Text& text, int64_t limit) {
  std::vector<Text> words;
  for (size_t end = 0;; --limit) {
    const size_t begin = SkipWhile(text.view(), end, IsSpace);
    if (begin == text.size()) return words;
    end = limit == 0 ? text.size() : SkipWhile(text.view(), begin, std::not_fn(IsSpace));
    Budget::Charge(sizeof(Text));
    words.push_back(text.Slice(begin, end));
  }
}

// Some characters, such as ß, have several for their capital: those of their case folding.
void AppendCapital(int32_t code_point, bool as_title, std::string& out) {
  std::array<int32_t, 4> folded{};
  int boundary = 0;
  const auto count = utf8proc_decompose_char(code_point, folded.data(), folded.size(),
                                             UTF8PROC_CASEFOLD, &boundary);
  if (count <= 1 || utf8proc_category(code_point) == UTF8PROC_CATEGORY_LU) {
    AppendCharacter(as_title ? utf8proc_totitle(code_point) : utf8proc_toupper(code_point), out);
    return;
  }
  for (int i = 0; i < count; ++i) {
    AppendCharacter(as_title && i > 0 ? folded[i] : utf8proc_toupper(folded[i]), out);
  }
}

void AppendSmall(int32_t code_point, bool ends_word, std::string& out) {
  if (code_point == U'İ') {
    out += "i\u0307";
  } else {
    AppendCharacter(code_point == U'Σ' && ends_word ? U'ς' : utf8proc_tolower(code_point), out);
  }
}

bool WantsCapital(Case wanted, size_t offset, int32_t previous) {
  switch (wanted) {
    case Case::kLower:
      return false;
    case Case::kUpper:
      return true;
    case Case::kCapitalize:
      return offset == 0;
    case Case::kTitle:
      return !IsCased(previous);
    default:
      return IsSpace(previous) ||
             std::u32string_view(U"-({[<").find(previous) != std::string_view::npos;
  }
}

}  // namespace

void AppendCharacter(int32_t code_point, std::string& out) {
  std::array<uint8_t, 4> bytes{};
  out.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code_point, bytes.data()));
}

bool IsPrintable(int32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return code_point == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::vector<size_t> CharacterOffsets(std::string_view text) {
  Budget::Charge(2 * text.size());
  std::vector<size_t> offsets = {0};
  while (offsets.back() < text.size()) {
    offsets.push_back(offsets.back() + FirstCharacter(text.substr(offsets.back())).bytes);
  }
  return offsets;
}

size_t Find(std::string_view text, std::string_view part, size_t from) {
  const auto* found = static_cast<const char*>(
      memmem(text.data() + from, text.size() - from, part.data(), part.size()));
  const size_t end = found != nullptr ? found - text.data() : text.size();
  Budget::Charge(end - from + part.size());
  return found != nullptr ? end : std::string_view::npos;
}

std::string_view Strip(std::string_view text, Side side, CharacterSet characters) {
  const auto is_stripped = [&](int32_t code_point) {
    Budget::Charge(1);
    if (!characters) return IsSpace(code_point);
    std::string character;
    AppendCharacter(code_point, character);
    return Find(*characters, character) != std::string_view::npos;
  };
  if (side != Side::kRight) text.remove_prefix(SkipWhile(text, 0, is_stripped));
  while (side != Side::kLeft && !text.empty()) {
    const size_t last = CharacterStart(text, text.size() - 1);
    if (!is_stripped(FirstCharacter(text.substr(last)).code_point)) break;
    text = text.substr(0, last);
  }
  return text;
}

Text Strip(const Text& text, Side side, CharacterSet characters) {
  const std::string_view kept = Strip(text.view(), side, characters);
  const size_t begin = kept.data() - text.view().data();
  return text.Trimmed(begin, begin + kept.size());
}

std::vector<Text> Split(const Text& text, std::optional<std::string_view> separator,
                        int64_t limit) {
  Budget::Charge(text.size());
  if (limit < 0) limit = -1;
  if (!separator) return SplitWords(text, limit);
  Require(!separator->empty(), "the separator is empty");
  std::vector<Text> parts;
  for (size_t begin = 0;; --limit) {
    const size_t end = limit == 0 ? std::string_view::npos : Find(text.view(), *separator, begin);
    Budget::Charge(sizeof(Text));
    parts.push_back(text.Slice(begin, std::min(end, text.size())));
    if (end == std::string_view::npos) return parts;
    begin = end + separator->size();
  }
}

std::vector<Text> SplitLines(const Text& text) {
  std::vector<Text> lines;
  for (size_t begin = 0; begin < text.size();) {
    const size_t end = SkipWhile(text.view(), begin, std::not_fn(IsLineBreak));
    Budget::Charge(sizeof(Text));
    lines.push_back(text.Slice(begin, end));
    const std::string_view rest = text.view().substr(end);
    if (rest.empty()) break;
    begin = end + (rest.starts_with("\r\n") ? 2 : FirstCharacter(rest).bytes);
  }
  return lines;
}

Text Replace(const Text& text, std::string_view from, const Text& to, int64_t limit) {
  Require(!from.empty(), "replacing the empty string is not supported");
  const std::vector<Text> parts = Split(text, from, limit);
  Text result = parts.front();
  for (size_t i = 1; i < parts.size(); ++i) result.Append(to).Append(parts[i]);
  return result;
}

Text ChangeCase(const Text& text, Case wanted) {
  int32_t previous = ' ';
  return text.Rewritten([&](int32_t code_point, size_t offset, std::string& out) {
    if (WantsCapital(wanted, offset, previous)) {
      AppendCapital(code_point, wanted == Case::kCapitalize || wanted == Case::kTitle, out);
    } else {
      const std::string_view rest = text.view().substr(offset);
      const std::string_view next = rest.substr(FirstCharacter(rest).bytes);
      const bool goes_on = !next.empty() && IsCased(FirstCharacter(next).code_point);
      AppendSmall(code_point, IsCased(previous) && !goes_on, out);
    }
    previous = code_point;
  });
}

}  // namespace lapidary::jinja
