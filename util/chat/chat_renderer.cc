#include "util/chat/chat_renderer.h"

#include <algorithm>
#include <utility>

#include "util/error.h"

namespace lapidary {
namespace {

using jinja::Span;
using jinja::Value;
using Kind = ChatPart::Kind;

const Span& RequireShown(const ChatProbe& probe, Kind kind, int64_t message) {
  const Span* const span = probe.Find(kind, message);
  if (span != nullptr) return *span;
  Fail(
      "the chat template leaves out what the {} says; use --chat-template with another template, "
      "or with `default`",
      probe.input.turns[message].role);
}

OrderedJson ProbeCall(std::string_view id) {
  OrderedJson call = OrderedJson::parse(
      R"({"id": "", "type": "function", "function": {"name": "f", "arguments": {"x": "Value"}}})");
  call["id"] = id;
  return call;
}

const OrderedJson& ProbeTools() {
  static const OrderedJson tools = OrderedJson::parse(R"([{"type": "function", "function": {
      "name": "f", "description": "F", "parameters": {"type": "object",
      "properties": {"x": {"type": "string", "description": "X"}}, "required": ["x"]}}}])");
  return tools;
}

}  // namespace

const Span* ChatProbe::Find(Kind kind, int64_t message) const {
  const auto found = std::ranges::find_if(text.spans(), [&](const Span& span) {
    const ChatPart& part = input.parts[span.origin];
    return part.message == message && part.kind == kind;
  });
  return found == text.spans().end() ? nullptr : &*found;
}

std::string_view ChatProbe::After(int64_t message) const {
  return text.view().substr(RequireShown(*this, Kind::kContent, message).end);
}

std::string_view ChatProbe::LeadUpTo(Kind kind, int64_t message) const {
  const size_t from = RequireShown(*this, Kind::kContent, message - 1).end;
  return text.view().substr(from, std::max(RequireShown(*this, kind, message).begin, from) - from);
}

std::string_view ChatProbe::Ending() const {
  return text.view().substr(text.spans().empty() ? text.size() : text.spans().back().end);
}

OrderedJson ProbeMessages(std::initializer_list<std::string_view> roles) {
  constexpr const char* kId = "123456789";  // Mistral insists on nine characters.
  OrderedJson messages = OrderedJson::array();
  for (const std::string_view role : roles) {
    const bool calls = role.starts_with("call");
    OrderedJson message = OrderedJson::object();
    message["role"] = calls ? "assistant" : role;
    message["content"] = calls ? "" : "Text";
    if (calls) message["tool_calls"].push_back(ProbeCall(kId));
    if (role == "calls") message["tool_calls"].push_back(ProbeCall("987654321"));
    if (role == "tool") message["tool_call_id"] = kId;
    messages.push_back(std::move(message));
  }
  return messages;
}

ChatRenderer::ChatRenderer(jinja::Template chat_template, const Tokenizer& tokenizer,
                           bool needs_tools, OrderedJson arguments)
    : template_(std::move(chat_template)),
      needs_tools_(needs_tools),
      arguments_(std::move(arguments)),
      tools_(ProbeTools()) {
  for (const auto& [name, spelling] : tokenizer.named_tokens()) {
    named_tokens_[name] = Value::String(spelling);
  }
  // Some templates go through the tools only in the system's turn.
  for (const OrderedJson& messages :
       {ProbeMessages({"user", "assistant"}), ProbeMessages({"system", "user", "assistant"})}) {
    if (needs_tools_ || TryProbe(messages)) continue;
    needs_tools_ = WithTools(tools_).TryProbe(messages).has_value();
  }
}

ChatRenderer ChatRenderer::WithArgument(const char* name, OrderedJson value) const {
  ChatRenderer copy = *this;
  copy.arguments_[name] = std::move(value);
  return copy;
}

ChatRenderer ChatRenderer::WithTools(OrderedJson tools) const {
  ChatRenderer copy = *this;
  copy.tools_ = std::move(tools);
  copy.needs_tools_ = true;
  return copy;
}

jinja::Text ChatRenderer::Render(const ChatInput& input, int64_t count,
                                 bool add_generation_prompt) const {
  jinja::Variables variables = named_tokens_;
  variables["documents"] = Value::None();
  if (input.arguments.is(jinja::Type::kDict)) {
    for (size_t i = 0; i < input.arguments.keys().size(); ++i) {
      variables[std::string(input.arguments.keys()[i].view())] = input.arguments.items()[i];
    }
  }
  std::vector<Value> messages;
  for (int64_t index = input.folded(); index < count; ++index) {
    const Value& answered = input.turns[index].answered;
    const bool shows_results = answered.is(jinja::Type::kDict) && index + 1 < count;
    messages.push_back(shows_results ? answered : input.messages.items()[index - input.folded()]);
  }
  variables["messages"] = Value::Sequence(std::move(messages));
  variables["tools"] = input.tools;
  variables["add_generation_prompt"] = Value::Bool(add_generation_prompt);
  return template_.Render(std::move(variables), jinja::Limits::ForInput(input.bytes));
}

ChatProbe ChatRenderer::Probe(OrderedJson messages, bool add_generation_prompt,
                              const MessageForms* forms) const {
  Chat chat;
  chat.messages = std::move(messages);
  chat.arguments = arguments_;
  const bool has_calls = std::ranges::any_of(
      chat.messages, [](const auto& message) { return message.contains("tool_calls"); });
  if (needs_tools_ || has_calls) chat.tools = tools_;
  ChatProbe probe;
  probe.input = ReadChat(chat, forms);
  probe.text = Render(probe.input, probe.input.size(), add_generation_prompt);
  return probe;
}

std::optional<ChatProbe> ChatRenderer::TryProbe(OrderedJson messages, bool add_generation_prompt,
                                                const MessageForms* forms) const {
  try {
    return Probe(std::move(messages), add_generation_prompt, forms);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace lapidary
