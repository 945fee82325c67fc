#pragma once

#include <cstdint>
#include <format>
#include <string>
#include <string_view>

namespace lapidary {

std::string FormatArguments(std::string_view pattern, std::format_args arguments);

// std::format, compiled once. Options in the pattern are spelt as WithOptionsSpelt in job.h says.
template <typename... Args>
std::string Format(std::format_string<const Args&...> pattern, const Args&... arguments) {
  return FormatArguments(pattern.get(), std::make_format_args(arguments...));
}

// For people: "1.2 GB", "6.95M", "3m 05s".
std::string FormatBytes(int64_t bytes);
std::string FormatCount(int64_t count);
std::string FormatDuration(double seconds);

// Short, in quotes, and without control characters.
std::string QuoteName(std::string_view name);

}  // namespace lapidary
