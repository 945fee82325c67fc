#include "train/cli/console.h"

#include <unistd.h>

#include <cstdio>
#include <utility>

#include "util/io/file.h"
#include "util/log.h"

namespace lapidary {

Callbacks Console::callbacks() {
  Callbacks callbacks;
  callbacks.on_log = [this](std::string_view line) { Say(line); };
  if (isatty(STDERR_FILENO) != 0)
    callbacks.on_progress = [this](std::string_view status) { Redraw(status); };
  callbacks.spell_option = FlagOf;
  return callbacks;
}

void Console::Say(std::string_view line) {
  if (!is_silent_) Complain(line);
}

void Console::Complain(std::string_view line) {
  const char* const end_of_status = std::exchange(shows_status_, false) ? "\n" : "";
  std::fprintf(stderr, "%s%s\n", end_of_status, ForTerminal(line).c_str());
}

void Console::Redraw(std::string_view status) {
  if (is_silent_) return;
  std::fputs(Format("\r{}\x1b[K", status).c_str(), stderr);
  shows_status_ = !status.empty();
}

void Console::Print(std::string_view text) const {
  if (text.empty() || is_silent_) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    FailOnFile("write to", "stdout");
  }
}

void Console::PrintGenerated(std::string_view text) const {
  Print(isatty(STDOUT_FILENO) != 0 ? ForTerminal(text) : std::string(text));
}

void Console::PrintJson(const Json& json) const {
  if (json.is_array()) {
    for (const Json& item : json) Print(ToJsonLine(item));
  } else {
    Print(ToJsonLine(json));
  }
}

}  // namespace lapidary
