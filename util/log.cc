#include "util/log.h"

#include "util/job.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

// Controls, and those that reorder or break a line.
bool IsDisplayControl(int32_t code_point) {
  const auto within = [&](int32_t low, int32_t high) {
    return code_point >= low && code_point <= high;
  };
  return code_point < ' ' || within(0x7F, 0x9F) || within(0x2028, 0x202E) || within(0x2066, 0x2069);
}

}  // namespace

std::string ForTerminal(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [code_point, bytes] = FirstCharacter(text);
    if (code_point < 0) {
      shown += Format("\\x{:02x}", static_cast<uint8_t>(text.front()));
    } else if (IsDisplayControl(code_point) && code_point != '\n' && code_point != '\t') {
      shown += Format("\\u{:04x}", code_point);
    } else {
      shown += text.substr(0, bytes);
    }
    text.remove_prefix(bytes);
  }
  return shown;
}

void LogLine(std::string_view line) {
  const std::string shown = ForTerminal(line);
  Job* const job = Job::Current();
  if (job == nullptr) {
    std::fprintf(stderr, "%s\n", shown.c_str());
  } else if (job->callbacks().on_log) {
    job->CallBack([&] { job->callbacks().on_log(shown); });
  }
}

}  // namespace lapidary
