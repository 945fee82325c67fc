#include "util/chat/call_marks.h"

#include <algorithm>
#include <string>
#include <string_view>

#include "util/chat/chat_renderer.h"

namespace lapidary {

std::optional<CallMarks> FindCallMarks(const ChatRenderer& renderer, const MessageForms& forms,
                                       const Tokenizer& tokenizer) {
  const auto probe = renderer.TryProbe(ProbeMessages({"user", "call", "tool"}), false, &forms);
  if (!probe) return std::nullopt;
  // The tags, and the text after each.
  std::vector<int32_t> tags;
  std::vector<std::string> texts;
  for (const int32_t id : tokenizer.EncodeExcept(probe->text.view(), {}).ids) {
    const std::string spelling = tokenizer.Spelling(id);
    if (tokenizer.IsAdded(id) && spelling.size() > 2 && spelling.starts_with('<')) {
      tags.push_back(id);
      texts.emplace_back();
    } else if (!texts.empty()) {
      texts.back() += spelling;
    }
  }
  const size_t at = std::ranges::find(texts, "call:f{x:") - texts.begin();
  if (at + 3 >= tags.size() || texts[at + 1] != "Value" || texts[at + 2] != "}" ||
      tags[at + 1] != tags[at + 2]) {
    return std::nullopt;
  }
  CallMarks marks = {.open = tags[at], .close = tags[at + 3], .quote = tags[at + 1]};
  for (const int32_t id : tags) {
    if (!tokenizer.IsControl(id) && std::ranges::count(marks.unguarded, id) == 0)
      marks.unguarded.push_back(id);
  }
  return marks;
}

}  // namespace lapidary
