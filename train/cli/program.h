#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lapidary {

// The whole command line, given the arguments after the program's name. Returns the exit status. It
// may fork and take over signals, so it is for a process that has one thread and nothing else to
// do.
int RunProgram(const std::vector<std::string>& arguments);

// "0.1.0"
std::string_view Version();

}  // namespace lapidary
