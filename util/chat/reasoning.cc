#include "util/chat/reasoning.h"

#include <string>

#include "util/utf8.h"

namespace lapidary {

std::string_view ReasoningOf(const OrderedJson& message) {
  for (const char* key : kReasoningKeys) {
    const auto found = message.find(key);
    if (found == message.end() || !found->is_string()) continue;
    const auto& text = found->get_ref<const std::string&>();
    if (!Trimmed(text).empty()) return text;
  }
  return {};
}

std::optional<ReasonedText> SplitReasoning(std::string_view text) {
  const size_t close = text.find(kThinkClose);
  if (close == std::string_view::npos) return std::nullopt;
  std::string_view reasoning = Trimmed(text.substr(0, close));
  if (reasoning.starts_with(kThinkOpen)) reasoning = Trimmed(reasoning.substr(kThinkOpen.size()));
  std::string_view answer = text.substr(close + kThinkClose.size());
  while (answer.starts_with('\n')) answer.remove_prefix(1);
  return ReasonedText{.reasoning = reasoning, .answer = answer};
}

bool HasReasoning(const OrderedJson& message) {
  if (message.at("role").get_ref<const std::string&>() != "assistant") return false;
  if (!ReasoningOf(message).empty()) return true;
  const auto content = message.find("content");
  if (content == message.end() || !content->is_string()) return false;
  const std::optional<ReasonedText> split = SplitReasoning(content->get_ref<const std::string&>());
  return split && !split->reasoning.empty();
}

}  // namespace lapidary
