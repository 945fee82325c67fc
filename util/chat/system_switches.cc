#include "util/chat/system_switches.h"

#include <algorithm>

#include "util/tokenizer/regex.h"
#include "util/utf8.h"

namespace lapidary {

std::vector<std::string> FindSystemSwitches(const jinja::Template& chat_template) {
  static const Regex test(R"(/\w{1,32}(?=["']\s+in\s))");
  const std::string_view source = chat_template.source();
  std::vector<std::string> switches;
  if (FindInvalidUtf8(source) != std::string_view::npos) return switches;
  for (size_t at = 1; (at = source.find('/', at)) != std::string_view::npos; ++at) {
    if (source[at - 1] != '"' && source[at - 1] != '\'') continue;
    const std::string_view word = source.substr(at, test.MatchLength(source.substr(at)));
    if (!word.empty() && std::ranges::count(switches, word) == 0) switches.emplace_back(word);
  }
  return switches;
}

bool HasOnlySwitches(std::string_view text, const std::vector<std::string>& switches) {
  for (text = Trimmed(text); !text.empty();) {
    const std::string_view word = text.substr(0, text.find_first_of(" \t\r\n"));
    if (std::ranges::count(switches, word) == 0) return false;
    text = Trimmed(text.substr(word.size()));
  }
  return true;
}

}  // namespace lapidary
