#pragma once

#include <cstdio>

#include "util/format.h"

namespace lapidary {

// Set in all but one of a job's processes, so that each thing is said once.
inline bool is_silent = false;

// With an escape for each character that a terminal would obey, but for line breaks and tabs. Names
// and text from users' files may hold any.
std::string ForTerminal(std::string_view text);

void LogLine(std::string_view line);

// Writes one line for the user to stderr, which keeps stdout free for results.
template <typename... Args>
void Log(std::format_string<const Args&...> pattern, const Args&... arguments) {
  if (!is_silent) LogLine(Format<Args...>(pattern, arguments...));
}

}  // namespace lapidary
