#include "util/records/modules/workbook_cells.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <chrono>
#include <cmath>
#include <format>
#include <optional>

namespace lapidary {
namespace {

using Kind = NumberStyle::Kind;

Kind BuiltInKind(int64_t id) {
  if (id == 9 || id == 10) return Kind::kPercent;
  if (id == 46) return Kind::kDuration;
  if ((id >= 18 && id <= 21) || id == 32 || id == 33 || id == 45 || id == 47) return Kind::kTime;
  // The last two ranges are East Asian.
  const bool is_date = (id >= 14 && id <= 22) || (id >= 27 && id <= 36) || (id >= 50 && id <= 58);
  return is_date ? Kind::kDate : Kind::kPlain;
}

// The first section of a format code in lower case, less its literal text, colours and locales.
// Elapsed time, as in [h], leaves its opening bracket.
std::string Placeholders(std::string_view code) {
  std::string kept;
  for (size_t at = 0; at < code.size() && code[at] != ';'; ++at) {
    const char mark = code[at];
    if (mark == '"' || mark == '[') {
      const size_t close = std::min(code.find(mark == '"' ? '"' : ']', at + 1), code.size());
      if (mark == '[' && code.find_first_not_of("hHmMsS", at + 1) == close) kept += '[';
      at = close;
    } else if (mark == '\\' || mark == '_' || mark == '*') {
      ++at;
    } else {
      kept += static_cast<char>(std::tolower(static_cast<uint8_t>(mark)));
    }
  }
  return kept;
}

// A spreadsheet keeps 15 digits, and stores 2.3 as 2.2999999999999998.
std::string Shown(double number) { return std::format("{:.15g}", number); }

std::string Clock(int64_t seconds) {
  return std::format("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

std::string DateText(double days, Kind kind, bool counts_from_1904) {
  using std::chrono::year;
  constexpr int64_t kDay = 86400;
  const int64_t seconds = std::llround(days * kDay);
  if (kind == Kind::kDuration || (days < 1 && (kind == Kind::kTime || !counts_from_1904)))
    return Clock(seconds);
  // The 1900 system has a 29 February in that year, as its day 60.
  const std::chrono::sys_days origin =
      counts_from_1904 ? year(1904) / 1 / 1 : year(1899) / 12 / (days < 60 ? 31 : 30);
  const std::chrono::year_month_day date = origin + std::chrono::days(seconds / kDay);
  return std::format("{:%F}{}", date, seconds % kDay == 0 ? "" : ' ' + Clock(seconds % kDay));
}

constexpr size_t kEscapeBytes = 7;

std::optional<int32_t> EscapeAt(std::string_view text) {
  if (text.size() < kEscapeBytes || !text.starts_with("_x") || text[6] != '_') return std::nullopt;
  uint16_t unit = 0;
  if (std::from_chars(&text[2], &text[6], unit, 16).ptr != &text[6]) return std::nullopt;
  return unit;
}

}  // namespace

NumberStyle NumberStyle::Of(int64_t id, std::string_view code) {
  if (code.empty()) return {.kind = BuiltInKind(id)};
  const std::string marks = Placeholders(code);
  const auto has = [&](const char* any) { return marks.find_first_of(any) != std::string::npos; };
  if (has("[")) return {.kind = Kind::kDuration};
  if (has("yd") || (has("m") && !has("hs"))) return {.kind = Kind::kDate};
  if (has("hs")) return {.kind = Kind::kTime};
  if (has("%")) return {.kind = Kind::kPercent};
  return {.least_digits = marks.find_first_not_of('0') == std::string::npos ? marks.size() : 0};
}

std::string NumberText(std::string_view stored, NumberStyle style, bool counts_from_1904) {
  constexpr double kYear10000 = 2958466;
  double number = 0;
  const auto [end, error] = std::from_chars(stored.begin(), stored.end(), number);
  if (error != std::errc() || end != stored.end()) return std::string(stored);
  if (style.kind == Kind::kPercent) return Shown(100 * number) + '%';
  if (style.kind != Kind::kPlain && number >= 0 && number < kYear10000)
    return DateText(number, style.kind, counts_from_1904);
  // A program may have stored more digits of an integer than a spreadsheet would keep.
  if (stored.find_first_not_of("0123456789") != std::string_view::npos) return Shown(number);
  return std::format("{:0>{}}", stored, std::max<size_t>(style.least_digits, 1));
}

std::string Unescaped(std::string_view stored) {
  std::string text;
  for (size_t at = 0; (at = stored.find("_x")) != std::string_view::npos;) {
    text += stored.substr(0, at);
    stored.remove_prefix(at);
    std::optional<int32_t> code_point = EscapeAt(stored);
    size_t bytes = kEscapeBytes;
    if (code_point && *code_point >> 10 == 0xD800 >> 10) {  // The first half of a surrogate pair.
      const int32_t second = EscapeAt(stored.substr(bytes)).value_or(0);
      if (second >> 10 == 0xDC00 >> 10) {
        code_point = 0x10000 + ((*code_point & 0x3FF) << 10) + (second & 0x3FF);
        bytes += kEscapeBytes;
      }
    }
    if (!code_point || !utf8proc_codepoint_valid(*code_point)) {
      code_point = '_';
      bytes = 1;
    }
    std::array<uint8_t, 4> encoded{};
    text.append(encoded.begin(),
                encoded.begin() + utf8proc_encode_char(*code_point, encoded.data()));
    stored.remove_prefix(bytes);
  }
  return text += stored;
}

}  // namespace lapidary
