#include "util/chat/chat_forms.h"

#include <string>
#include <utility>

#include "util/chat/chat_tools.h"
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

// A template that drops calls may still show their syntax: SmolLM3's spells it out for the model,
// and LFM2's tokenizer has its marks.
CallSyntax FindSyntaxOfDroppedCalls(const ChatProbe& probe, const Tokenizer& tokenizer) {
  if (probe.Find(ChatPart::Kind::kTool, -1) == nullptr) return CallSyntax::kOther;
  if (Count(probe.text.view(), Format("{}\n{{\"name\": ", kCallOpen)) > 0)
    return CallSyntax::kJsonInTags;
  const bool has_marks =
      tokenizer.IdOf(kPythonCallsOpen) >= 0 && tokenizer.IdOf(kPythonCallsClose) >= 0;
  return has_marks ? CallSyntax::kPython : CallSyntax::kOther;
}

void FindCallSyntax(const ChatRenderer& renderer, const Tokenizer& tokenizer, MessageForms& forms) {
  const auto probe = renderer.TryProbe(ProbeMessages({"user", "call"}), false, &forms);
  if (!probe) return;
  const auto has = [&](std::string_view open, std::string_view call) {
    return Count(probe->text.view(), Format("{}{}", open, call)) > 0;
  };
  if (probe->Find(ChatPart::Kind::kToolCall, 1) == nullptr) {
    forms.call_syntax = FindSyntaxOfDroppedCalls(*probe, tokenizer);
    forms.calls_go_in_content = forms.call_syntax != CallSyntax::kOther;
  } else if (has(kCallOpen, "\n<function=f>\n<parameter=x>\nValue\n</parameter>")) {
    forms.call_syntax = CallSyntax::kParameterTags;
  } else if (has(kPythonCallsOpen, "[f(x=")) {
    forms.call_syntax = CallSyntax::kPython;
  }
}

bool ShowsMarker(const ChatRenderer& renderer, const MessageForms& forms, OrderedJson messages) {
  const auto probe = renderer.TryProbe(std::move(messages), false, &forms);
  return probe && Count(probe->text.view(), kMarker) > 0;
}

bool NeedsObjectOfArguments(const ChatRenderer& renderer, const MessageForms& forms) {
  const auto shows = [&](OrderedJson arguments) {
    OrderedJson messages = ProbeMessages({"user", "call"});
    messages[1]["tool_calls"][0]["function"]["arguments"] = std::move(arguments);
    return ShowsMarker(renderer, forms, std::move(messages));
  };
  return shows({{"x", kMarker}}) && !shows(OrderedJson::array({kMarker}));
}

void FindToolForm(const ChatRenderer& renderer, MessageForms& forms) {
  const auto shows = [&](const char* name, bool in_schema) {
    OrderedJson parameters;
    parameters[name] = {{"type", "string"}, {"description", kMarker}};
    if (in_schema) parameters = ArgumentsSchema({{"parameters", {{"properties", parameters}}}});
    const OrderedJson tool = {
        {"type", "function"},
        {"function", {{"name", "f"}, {"description", "F"}, {"parameters", parameters}}}};
    return ShowsMarker(renderer.WithTools(OrderedJson::array({tool})), {}, ProbeMessages({"user"}));
  };
  if (!shows("x", true)) return;
  forms.parameters_need_schema = !shows("x", false);
  for (const char* keyword : {"description", "type", "properties", "required", "nullable"}) {
    if (!shows(keyword, true)) forms.lost_parameters.emplace_back(keyword);
  }
}

void FindResultForm(const ChatRenderer& renderer, MessageForms& forms) {
  const auto shows = [&](size_t message, const char* key, OrderedJson value) {
    OrderedJson messages = ProbeMessages({"user", "call", "tool"});
    messages[message][key] = std::move(value);
    return ShowsMarker(renderer, forms, std::move(messages));
  };
  if (!shows(2, "content", kMarker)) {
    forms.results_need_names = true;
    forms.results_need_names = shows(2, "content", kMarker);
  }
  const OrderedJson object = {{"key", kMarker}};
  const OrderedJson wrapped = {{"name", "f"}, {"response", object}};
  forms.calls_hold_results = shows(1, kHeldResultsKey, OrderedJson::array({wrapped}));
  forms.results_are_wrapped = !shows(2, "content", object) && shows(2, "content", wrapped);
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

MessageForms FindMessageForms(const ChatRenderer& renderer, const Tokenizer& tokenizer,
                              std::string_view terminator) {
  MessageForms forms;
  ChooseCallForm(renderer, terminator, forms);
  FindCallSyntax(renderer, tokenizer, forms);
  forms.arguments_are_objects = NeedsObjectOfArguments(renderer, forms);
  FindToolForm(renderer, forms);
  FindResultForm(renderer, forms);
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
