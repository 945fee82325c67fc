#include "util/format.h"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "util/job.h"
#include "util/utf8.h"

namespace lapidary {

std::string FormatArguments(std::string_view pattern, std::format_args arguments) {
  if (pattern.find("--") == std::string_view::npos) return std::vformat(pattern, arguments);
  return std::vformat(WithOptionsSpelt(pattern), arguments);
}

// A unit starts where the one below would round up to 1000.
std::string FormatBytes(int64_t bytes) {
  const auto value = static_cast<double>(bytes);
  if (value >= 999.95e6) return Format("{:.2f} GB", value / 1e9);
  if (value >= 999.95e3) return Format("{:.1f} MB", value / 1e6);
  if (value >= 1e3) return Format("{:.1f} kB", value / 1e3);
  return Format("{} B", bytes);
}

std::string FormatCount(int64_t count) {
  const auto value = static_cast<double>(count);
  if (value >= 999.995e6) return Format("{:.2f}B", value / 1e9);
  if (value >= 999.5e3) return Format("{:.2f}M", value / 1e6);
  if (value >= 1e4) return Format("{:.0f}k", value / 1e3);
  return Format("{}", count);
}

std::string FormatDuration(double seconds) {
  const int64_t whole = std::llround(seconds);
  if (whole >= 3600) return Format("{}h {:02}m", whole / 3600, whole % 3600 / 60);
  if (whole >= 60) return Format("{}m {:02}s", whole / 60, whole % 60);
  return Format("{}s", whole);
}

std::string QuoteName(std::string_view name) {
  constexpr size_t kMaxBytes = 60;
  std::string start(WholeCharacters(name, kMaxBytes));
  std::ranges::replace_if(start, [](uint8_t byte) { return std::iscntrl(byte) != 0; }, ' ');
  return '"' + start + (start.size() < name.size() ? "...\"" : "\"");
}

}  // namespace lapidary
