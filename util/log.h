#pragma once

#include <cstdio>

#include "util/format.h"

namespace lapidary {

// With an escape for each character that a terminal would obey, but for line breaks and tabs. Names
// and text from users' files may hold any.
std::string ForTerminal(std::string_view text);

void LogLine(std::string_view line);

// One line for the user, to the current job's on_log. Code that is called outside any job, as by a
// program that uses the layers directly, has only stderr.
template <typename... Args>
void Log(std::format_string<const Args&...> pattern, const Args&... arguments) {
  LogLine(Format<Args...>(pattern, arguments...));
}

}  // namespace lapidary
