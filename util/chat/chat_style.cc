#include "util/chat/chat_style.h"

#include <utility>

#include "util/chat/chat_forms.h"
#include "util/chat/system_switches.h"
#include "util/error.h"
#include "util/jinja/python_string.h"

namespace lapidary {
namespace {

using jinja::Text;
using jinja::Type;
using jinja::Value;

const Text* FindText(const Value& object, std::string_view key) {
  const Value* const found = object.is(Type::kDict) ? object.Find(key) : nullptr;
  return found != nullptr && found->is(Type::kString) ? &found->text() : nullptr;
}

void DropLeadingBos(ChatInput& input, const Tokenizer& tokenizer) {
  const Value& message = input.messages.items()[0];
  const Value* const content = message.Find("content");
  const bool has_parts = content != nullptr && content->is(Type::kList) && content->truth();
  const Value& holder = has_parts ? content->items()[0] : message;
  const std::string_view key = has_parts ? "text" : "content";
  const Text* const text = FindText(holder, key);
  if (text == nullptr) return;
  const std::string_view rest = tokenizer.WithoutLeadingBos(text->view());
  if (rest.size() == text->size()) return;
  const jinja::Origin origin = text->spans().front().origin;
  if (jinja::Strip(rest, jinja::Side::kLeft).empty()) input.parts[origin].is_owed = false;
  holder.Set(Value::String(key), Value(Text(rest, origin)));
}

// A system message of nothing but switches has its effect without being shown.
void ExcuseSwitches(ChatInput& input, const std::vector<std::string>& switches) {
  const Text* const text = FindText(input.messages.items()[0], "content");
  if (input.turns[0].role != "system" || text == nullptr ||
      !HasOnlySwitches(text->view(), switches))
    return;
  for (const jinja::Span& span : text->spans()) input.parts[span.origin].is_owed = false;
}

// Moves the system's text into the first user's turn, as Gemma 3's template does.
void FoldSystem(ChatInput& input) {
  if (input.size() < 2 || input.turns[0].role != "system" || input.turns[1].role != "user") return;
  const std::vector<Value>& messages = input.messages.items();
  const Text* const system = FindText(messages[0], "content");
  const Text* const user = FindText(messages[1], "content");
  if (system == nullptr || user == nullptr) return;
  const Value both(Text(*system).Append("\n\n").Append(Strip(*user, jinja::Side::kLeft)));
  messages[1].Set(Value::String("content"), both);
  input.messages = Value::Sequence({messages.begin() + 1, messages.end()});
}

}  // namespace

ChatStyle::ChatStyle(ChatRenderer renderer, Tokenizer tokenizer)
    : renderer_(std::move(renderer)),
      tokenizer_(std::move(tokenizer)),
      system_switches_(FindSystemSwitches(renderer_.chat_template())) {
  const auto probe = renderer_.TryProbe(ProbeMessages({"system", "user", "assistant"}));
  keeps_system_ = probe && probe->Find(ChatPart::Kind::kContent, 0) != nullptr;
  try {
    frame_ = FindReplyFrame(renderer_, tokenizer_);
  } catch (const Error& error) {
    frame_error_ = error.what();  // Whoever trains on plain text, or only renders, can do without.
  }
}

const ReplyFrame& ChatStyle::frame() const {
  Require(has_frame(), "{}", frame_error_);
  return frame_;
}

ChatInput ChatStyle::Fit(const Chat& chat) const {
  MessageForms forms = frame_.forms;
  forms.takes_result = [this](const OrderedJson& result) {
    return TakesResult(renderer_, frame_.forms, result);
  };
  ChatInput input = ReadChat(chat, &forms);
  if (renderer_.needs_tools() && input.tools.is(Type::kNone)) input.tools = Value::Sequence({});
  DropLeadingBos(input, tokenizer_);
  ExcuseSwitches(input, system_switches_);
  if (!keeps_system_) FoldSystem(input);
  return input;
}

}  // namespace lapidary
