#include "evals/tasks/python_literals.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <string>
#include <utility>

#include "evals/tasks/json_answers.h"
#include "util/jinja/python_string.h"

namespace lapidary {
namespace {

void SkipSpaces(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

std::optional<uint32_t> TakeHex(std::string_view& text, size_t digits) {
  uint32_t number = 0;
  const std::string_view hex = text.substr(0, digits);
  if (std::from_chars(hex.data(), hex.data() + hex.size(), number, 16).ptr - hex.data() !=
      static_cast<int64_t>(digits))
    return std::nullopt;
  text.remove_prefix(digits);
  return number;
}

// After the letter of \x, \u or \U. JSON writes a large code point as two surrogates.
bool TakeCodePoint(std::string_view& text, size_t digits, std::string& out) {
  std::optional<uint32_t> code = TakeHex(text, digits);
  if (code && *code >> 10 == 0xD800 >> 10 && text.starts_with("\\u")) {
    text.remove_prefix(2);
    const std::optional<uint32_t> low = TakeHex(text, 4);
    if (!low || *low >> 10 != 0xDC00 >> 10) return false;
    code = 0x10000 + ((*code & 0x3FF) << 10) + (*low & 0x3FF);
  }
  if (!code || *code > 0x10FFFF || (*code >= 0xD800 && *code < 0xE000)) return false;
  jinja::AppendCharacter(static_cast<int32_t>(*code), out);
  return true;
}

// After a backslash, which stays if it starts no escape, as in Python.
bool TakeEscape(std::string_view& text, std::string& out) {
  if (text.empty()) return false;
  if (const size_t kind = std::string_view("xuU").find(text[0]); kind != std::string_view::npos) {
    text.remove_prefix(1);
    return TakeCodePoint(text, size_t{2} << kind, out);
  }
  constexpr std::string_view kLetters = "\\'\"/bfnrt";
  constexpr std::string_view kMeanings = "\\'\"/\b\f\n\r\t";
  const size_t found = kLetters.find(text[0]);
  out += found == std::string_view::npos ? '\\' : kMeanings[found];
  if (found != std::string_view::npos) text.remove_prefix(1);
  return true;
}

std::optional<Json> TakeQuoted(std::string_view& text) {
  const char quote = text[0];
  std::string value;
  for (text.remove_prefix(1); !text.empty();) {
    const char byte = text[0];
    text.remove_prefix(1);
    if (byte == quote) return Json(value);
    if (byte != '\\') {
      value += byte;
    } else if (!TakeEscape(text, value)) {
      break;
    }
  }
  return std::nullopt;
}

std::optional<Json> TakeBareLiteral(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find_first_of(",:)]} \t\r\n"));
  text.remove_prefix(word.size());
  if (word == "None") return Json();
  if (word == "True" || word == "False") return Json(word == "True");
  return TryToParseJson(word);
}

std::optional<Json> TakeNested(std::string_view& text, int depth);

std::optional<Json> TakeItems(std::string_view& text, std::string_view close, int depth) {
  Json items = close == "}" ? Json::object() : Json::array();
  for (bool may_go_on = true; !TakeMark(text, close); may_go_on = TakeMark(text, ",")) {
    std::optional<Json> item = may_go_on ? TakeNested(text, depth + 1) : std::nullopt;
    if (!item) return std::nullopt;
    if (items.is_array()) {
      items.push_back(std::move(*item));
      continue;
    }
    if (!item->is_string() || !TakeMark(text, ":")) return std::nullopt;
    std::optional<Json> value = TakeNested(text, depth + 1);
    if (!value) return std::nullopt;
    items[item->get<std::string>()] = std::move(*value);
  }
  return items;
}

std::optional<Json> TakeNested(std::string_view& text, int depth) {
  constexpr int kDeepest = 100;
  SkipSpaces(text);
  if (text.empty() || depth > kDeepest) return std::nullopt;
  if (TakeMark(text, "[")) return TakeItems(text, "]", depth);
  if (TakeMark(text, "{")) return TakeItems(text, "}", depth);
  return text[0] == '\'' || text[0] == '"' ? TakeQuoted(text) : TakeBareLiteral(text);
}

}  // namespace

bool TakeMark(std::string_view& text, std::string_view mark) {
  std::string_view rest = text;
  SkipSpaces(rest);
  if (!rest.starts_with(mark)) return false;
  text = rest.substr(mark.size());
  return true;
}

std::optional<Json> TakeLiteral(std::string_view& text) {
  std::string_view rest = text;
  std::optional<Json> value = TakeNested(rest, 0);
  if (value) text = rest;
  return value;
}

}  // namespace lapidary
