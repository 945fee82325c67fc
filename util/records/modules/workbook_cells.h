#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// From what a workbook stores in a cell to its text.
namespace lapidary {

// What a number format makes of a number. Its decimals, separators and currency signs are only for
// show, and are not kept.
struct NumberStyle {
  enum class Kind : uint8_t { kPlain, kPercent, kDate, kTime, kDuration };

  // `code` is the workbook's own for that id, or empty for one that is built in.
  static NumberStyle Of(int64_t id, std::string_view code);

  Kind kind = Kind::kPlain;
  size_t least_digits = 0;  // As "00000" gives a postal code its leading zeros.
};

// Dates are days since 1900, or since 1904, and come out as ISO 8601.
std::string NumberText(std::string_view stored, NumberStyle style, bool counts_from_1904);

// With the character for each escape such as _x000D_.
std::string Unescaped(std::string_view stored);

}  // namespace lapidary
