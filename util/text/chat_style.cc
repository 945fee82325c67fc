#include "util/text/chat_style.h"

#include <algorithm>

#include "util/error.h"

namespace lapidary {
namespace {

using jinja::Span;
using jinja::Text;
using jinja::Value;

const Span* FindContent(const ChatInput& input, const Text& text, int64_t message) {
  const auto found = std::ranges::find_if(text.spans(), [&](const Span& span) {
    const ChatPart& part = input.parts[span.origin];
    return part.message == message && part.kind == ChatPart::Kind::kContent;
  });
  return found == text.spans().end() ? nullptr : &*found;
}

std::string_view AfterContent(const ChatInput& input, const Text& text, int64_t message) {
  const Span* const content = FindContent(input, text, message);
  Require(content != nullptr,
          "the chat template leaves out what the {} says; use --chat-template with another "
          "template, or with `default`",
          input.roles[message]);
  return text.view().substr(content->end);
}

std::string_view CommonStart(std::string_view first, std::string_view second) {
  return {first.begin(), std::ranges::mismatch(first, second).in1};
}

}  // namespace

ChatStyle::ChatStyle(jinja::Template chat_template, const Tokenizer& tokenizer, bool needs_tools)
    : template_(std::move(chat_template)), needs_tools_(needs_tools) {
  for (const auto& [name, spelling] : tokenizer.named_tokens()) {
    named_tokens_[name] = Value::String(spelling);
  }
  keeps_system_ = KeepsSystem();
  try {
    frame_ = FindFrame(tokenizer);
  } catch (const Error& error) {
    frame_error_ = error.what();  // Whoever trains on plain text, or only renders, can do without.
  }
}

Text ChatStyle::Render(const ChatInput& input, bool add_generation_prompt) const {
  jinja::Variables variables = named_tokens_;
  variables["messages"] = input.messages;
  variables["tools"] = input.tools;
  variables["documents"] = Value::None();
  variables["add_generation_prompt"] = Value::Bool(add_generation_prompt);
  return template_.Render(std::move(variables), jinja::Limits::ForInput(input.bytes));
}

const ReplyFrame& ChatStyle::frame() const {
  Require(frame_error_.empty(), "{}", frame_error_);
  return frame_;
}

ReplyFrame ChatStyle::FindFrame(const Tokenizer& tokenizer) const {
  const ChatInput exchange = MakeProbe({"user", "assistant"}, needs_tools_);
  const Text answered = Render(exchange, false);
  // The last reply may open as the generation prompt does, with a thinking block, and others not.
  ReplyFrame frame{.openings = {FindOpening(exchange),
                                FindOpening(MakeProbe({"user", "assistant", "user"}, needs_tools_)),
                                FindToolClosing()}};
  std::erase(frame.openings, "");

  const std::vector<int32_t> ending = tokenizer.Encode(AfterContent(exchange, answered, 1), true);
  const auto terminator = std::ranges::find_if(
      ending, [&](int32_t id) { return tokenizer.IsControl(id) || id == tokenizer.eos_id(); });
  frame.is_terminator_written = terminator != ending.end();
  frame.terminator_id = frame.is_terminator_written ? *terminator : tokenizer.eos_id();
  Require(frame.terminator_id >= 0,
          "no token can end a reply: the chat template writes none, and the tokenizer has no EOS; "
          "name an \"eos_token\" in tokenizer_config.json");
  return frame;
}

// What the generation prompt shares with the way that `probe` leads up to its first reply. Without
// a generation prompt, that is the end of the user's turn.
std::string ChatStyle::FindOpening(const ChatInput& probe) const {
  const ChatInput question = MakeProbe({"user"}, needs_tools_);
  const Text unprompted = Render(question, false);
  const Text prompted = Render(question, true);
  const Text answered = Render(probe, false);
  const std::string_view lead =
      CommonStart(AfterContent(question, prompted, 0), AfterContent(probe, answered, 0));
  const size_t closing = CommonStart(lead, AfterContent(question, unprompted, 0)).size();
  return std::string(closing < lead.size() ? lead.substr(closing) : lead);
}

std::string ChatStyle::FindToolClosing() const {
  try {
    const Text text = Render(MakeProbe({"user", "assistant", "tool"}, needs_tools_), true);
    return std::string(text.spans().empty() ? "" : text.view().substr(text.spans().back().end));
  } catch (const Error&) {
    return "";  // The template knows no tools.
  }
}

bool ChatStyle::KeepsSystem() const {
  const ChatInput probe = MakeProbe({"system", "user", "assistant"}, needs_tools_);
  try {
    return FindContent(probe, Render(probe, false), 0) != nullptr;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace lapidary
