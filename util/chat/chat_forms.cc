#include "util/chat/chat_forms.h"

#include <string>
#include <utility>

#include "util/chat/reasoning.h"
#include "util/format.h"

namespace lapidary {
namespace {

constexpr std::string_view kMarker = "MarkerHere";

int64_t Count(std::string_view text, std::string_view part) {
  int64_t count = 0;
  for (size_t at = 0; !part.empty() && (at = text.find(part, at)) != std::string_view::npos; ++at) {
    ++count;
  }
  return count;
}

// Lower is better, and nothing means that the template refuses or loses the call.
std::optional<int64_t> CountFaults(const ChatRenderer& renderer, const MessageForms& forms,
                                   std::string_view terminator) {
  const auto probe = renderer.TryProbe(ProbeMessages({"user", "call"}), false, &forms);
  const jinja::Span* const question = probe ? probe->Find(ChatPart::Kind::kContent, 0) : nullptr;
  if (!probe || question == nullptr) return std::nullopt;
  const std::string_view reply = probe->text.view().substr(question->end);
  if (probe->Find(ChatPart::Kind::kToolCall, 1) == nullptr) return std::nullopt;
  // An empty turn beside the call, arguments that are lost or in Python's spelling, a printed null.
  return Count(reply, terminator) + (Count(reply, "Value") == 0 ? 1 : 0) + Count(reply, "{'x'") +
         Count(reply, "None");
}

void ChooseCallForm(const ChatRenderer& renderer, std::string_view terminator,
                    MessageForms& forms) {
  std::optional<int64_t> fewest;
  MessageForms tried = forms;
  for (const bool as_strings : {false, true}) {
    for (const bool as_null : {false, true}) {
      tried.arguments_are_strings = as_strings;
      tried.calls_have_null_content = as_null;
      const std::optional<int64_t> faults = CountFaults(renderer, tried, terminator);
      if (!faults || (fewest && *faults >= *fewest)) continue;
      fewest = faults;
      forms = tried;
    }
  }
}

ReasoningPlace FindReasoningPlace(const ChatRenderer& renderer, MessageForms forms,
                                  std::string_view role) {
  // The reply as it is rendered with its reasoning there, or empty if that loses anything.
  const auto render = [&](const ReasoningPlace& place) {
    forms.reasoning = forms.reasoning_with_calls = place;
    OrderedJson messages = ProbeMessages({"user", role});
    if (place.key != nullptr) {
      messages[1][place.key] = kMarker;
    } else {
      messages[1]["content"] =
          Format("{}{}{}{}", kBlockStart, kMarker, kBlockEnd, role == "call" ? "" : "Text");
    }
    const auto probe = renderer.TryProbe(std::move(messages), false, &forms);
    if (!probe || Count(probe->text.view(), kMarker) == 0 ||
        probe->Find(ChatPart::Kind::kContent, 0) == nullptr ||
        (role == "call" && probe->Find(ChatPart::Kind::kToolCall, 1) == nullptr)) {
      return std::string();
    }
    return std::string(probe->After(0));
  };
  ReasoningPlace place;
  for (const char* key : kReasoningKeys) {
    if (place.key == nullptr && !render({.key = key}).empty()) place.key = key;
  }
  // Some templates would write an empty block of their own before the one in the content.
  const std::string in_content = render({});
  place.is_inline =
      !in_content.empty() && (place.key == nullptr || Count(in_content, kThinkClose) < 2);
  return place;
}

// Returns how many values it replaced.
int64_t MarkLeaves(OrderedJson& value) {
  if (!value.is_structured()) {
    value = kMarker;
    return 1;
  }
  int64_t leaves = 0;
  for (OrderedJson& item : value) leaves += MarkLeaves(item);
  return leaves;
}

}  // namespace

MessageForms FindMessageForms(const ChatRenderer& renderer, std::string_view terminator) {
  MessageForms forms;
  ChooseCallForm(renderer, terminator, forms);
  forms.reasoning = FindReasoningPlace(renderer, forms, "assistant");
  forms.reasoning_with_calls = FindReasoningPlace(renderer, forms, "call");
  return forms;
}

bool TakesResult(const ChatRenderer& renderer, MessageForms forms, const OrderedJson& result) {
  forms.takes_result = nullptr;
  const auto render = [&](OrderedJson content) {
    OrderedJson messages = ProbeMessages({"user", "call", "tool"});
    messages[2]["content"] = std::move(content);
    return renderer.TryProbe(std::move(messages), false, &forms);
  };
  const std::optional<ChatProbe> real = render(result);
  if (!real) return false;
  // Booleans and nulls have no origin by which to find them, and an empty list has nothing at all.
  OrderedJson marked = result;
  int64_t leaves = MarkLeaves(marked);
  if (leaves == 0) {
    (marked.is_object() ? marked["key"] : marked[0]) = kMarker;
    leaves = 1;
  }
  const std::optional<ChatProbe> probe = render(std::move(marked));
  return probe && Count(probe->text.view(), kMarker) >= leaves;
}

}  // namespace lapidary
