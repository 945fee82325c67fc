#pragma once

#include <cstdio>

#include "util/format.h"

namespace lapidary {

// Set in all but one of a job's processes, so that each thing is said once.
inline bool is_silent = false;

// Writes one line for the user to stderr, which keeps stdout free for results.
template <typename... Args>
void Log(std::format_string<const Args&...> pattern, const Args&... arguments) {
  if (is_silent) return;
  const std::string line = Format<Args...>(pattern, arguments...) + '\n';
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace lapidary
