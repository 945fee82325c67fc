#include "util/jinja/print.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <numeric>
#include <string>

#include "util/error.h"
#include "util/jinja/budget.h"
#include "util/jinja/python_string.h"

namespace lapidary::jinja {
namespace {

// The shortest digits that read back the same, with an exponent outside [1e-4, 1e16).
std::string FloatDigits(double number) {
  Require(std::isfinite(number), "printing a number that is not finite is not supported");
  const bool is_fixed = number == 0 || (std::abs(number) >= 1e-4 && std::abs(number) < 1e16);
  std::array<char, 32> buffer{};
  char* const end =
      std::to_chars(buffer.data(), buffer.data() + buffer.size(), number,
                    is_fixed ? std::chars_format::fixed : std::chars_format::scientific)
          .ptr;
  std::string digits(buffer.data(), end);
  if (is_fixed && digits.find('.') == std::string::npos) digits += ".0";
  return digits;
}

void PrintNumber(const Value& value, Text& out) {
  if (value.label() != nullptr) {
    out.Append(*value.label());
  } else {
    out.Append(value.is_integer() ? std::to_string(value.integer()) : FloatDigits(value.real()));
  }
}

// Appends a backslash and a letter for a character that is one of `characters`.
bool AppendEscape(int32_t code_point, std::u32string_view characters, std::string_view letters,
                  std::string& out) {
  const size_t found = characters.find(code_point);
  if (found == std::u32string_view::npos) return false;
  out += {'\\', letters[found]};
  return true;
}

void PrintPythonString(const Text& text, Text& out) {
  const auto has = [&](char quote) { return text.view().find(quote) != std::string_view::npos; };
  const std::string_view quote = has('\'') && !has('"') ? "\"" : "'";
  out.Append(quote).Append(EscapeForPython(text, quote[0])).Append(quote);
}

void PrintItems(const Value& value, std::string_view open, std::string_view close, Text& out) {
  out.Append(open);
  for (size_t i = 0; i < value.items().size(); ++i) {
    if (i > 0) out.Append(", ");
    if (value.is(Type::kDict)) {
      PrintRepresentation(value.keys()[i], out);
      out.Append(": ");
    }
    PrintRepresentation(value.items()[i], out);
  }
  out.Append(close);
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  void Write(const Value& value, int depth) {
    Budget::Charge(kStepWork);
    if (value.is(Type::kNone)) {
      out_.Append("null");
    } else if (value.is(Type::kBool)) {
      out_.Append(value.truth() ? "true" : "false");
    } else if (value.is_number()) {
      PrintNumber(value, out_);
    } else if (value.is(Type::kString)) {
      WriteString(value.text());
    } else if (value.is(Type::kList) || value.is(Type::kTuple) || value.is(Type::kDict)) {
      WriteItems(value, depth);
    } else {
      value.Refuse("something that JSON can hold");
    }
  }

 private:
  void WriteString(const Text& text) {
    const Text escaped = text.Rewritten([&](int32_t code_point, size_t, std::string& run) {
      if (AppendEscape(code_point, U"\"\\\b\f\n\r\t", "\"\\bfnrt", run)) return;
      if (code_point >= ' ' && (code_point < 0x7f || !style_.ensure_ascii)) {
        AppendCharacter(code_point, run);
      } else if (code_point < 0x10000) {
        run += Format("\\u{:04x}", code_point);
      } else {
        run += Format("\\u{:04x}\\u{:04x}", 0xd7c0 + code_point / 1024, 0xdc00 + code_point % 1024);
      }
    });
    out_.Append("\"").Append(escaped).Append("\"");
  }

  void WriteItems(const Value& value, int depth) {
    const bool is_dict = value.is(Type::kDict);
    std::vector<size_t> order(value.items().size());
    std::iota(order.begin(), order.end(), 0);
    if (is_dict && style_.sort_keys) {
      std::ranges::stable_sort(order, Less, [&](size_t i) { return value.keys()[i]; });
    }
    out_.Append(is_dict ? "{" : "[");
    for (const size_t i : order) {
      if (i != order.front()) out_.Append(style_.item_separator);
      BreakLine(depth + 1);
      if (is_dict) {
        const Value& key = value.keys()[i];
        WriteString(key.is(Type::kString) ? key.text() : ToJson(key, {}));
        out_.Append(style_.key_separator);
      }
      Write(value.items()[i], depth + 1);
    }
    if (!order.empty()) BreakLine(depth);
    out_.Append(is_dict ? "}" : "]");
  }

  void BreakLine(int depth) {
    if (!style_.indent) return;
    out_.Append("\n");
    for (int i = 0; i < depth; ++i) out_.Append(*style_.indent);
  }

  const JsonStyle& style_;
  Text& out_;
};

}  // namespace

Text EscapeForPython(const Text& text, char quote) {
  return text.Rewritten([&](int32_t code_point, size_t, std::string& run) {
    if (AppendEscape(code_point, U"\\\n\r\t", "\\nrt", run)) return;
    if (code_point == static_cast<uint8_t>(quote)) run += '\\';
    if (IsPrintable(code_point)) {
      AppendCharacter(code_point, run);
    } else if (code_point < 0x100) {
      run += Format("\\x{:02x}", code_point);
    } else {
      run +=
          code_point < 0x10000 ? Format("\\u{:04x}", code_point) : Format("\\U{:08x}", code_point);
    }
  });
}

void PrintRepresentation(const Value& value, Text& out) {
  Budget::Charge(kStepWork);
  switch (value.type()) {
    case Type::kUndefined:
      out.Append("Undefined");
      break;
    case Type::kNone:
      out.Append("None");
      break;
    case Type::kBool:
      out.Append(value.truth() ? "True" : "False");
      break;
    case Type::kInt:
    case Type::kFloat:
      PrintNumber(value, out);
      break;
    case Type::kString:
      PrintPythonString(value.text(), out);
      break;
    case Type::kList:
      PrintItems(value, "[", "]", out);
      break;
    case Type::kTuple:
      PrintItems(value, "(", value.Length() == 1 ? ",)" : ")", out);
      break;
    case Type::kDict:
      PrintItems(value, "{", "}", out);
      break;
    default:
      value.Refuse("something to print");
  }
}

void Print(const Value& value, Text& out) {
  if (value.is(Type::kString)) {
    out.Append(value.text());
  } else if (!value.is(Type::kUndefined)) {
    PrintRepresentation(value, out);
  }
}

Text ToText(const Value& value) {
  Text text;
  Print(value, text);
  return text;
}

Text ToJson(const Value& value, const JsonStyle& style) {
  Text text;
  JsonWriter(style, text).Write(value, 0);
  return text;
}

}  // namespace lapidary::jinja
