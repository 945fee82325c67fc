#include "util/chat/chat_losses.h"

#include <algorithm>

#include "util/error.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

using Kind = ChatPart::Kind;

// The tag that opens the reasoning may be the end of the generation prompt.
constexpr size_t kLongestHeader = 32;

std::string Describe(const ChatInput& input, const ChatPart& part) {
  if (part.kind == Kind::kTool) return "the tools";
  std::string_view what = part.kind == Kind::kToolCall ? "tool calls" : "content";
  if (part.kind == Kind::kReasoning) what = "reasoning";
  return Format("the {} of message {} (\"{}\")", what, part.message + 1,
                input.turns[part.message].role);
}

std::string Complaint(std::string_view what) {
  return Format(
      "the chat template leaves out {}, which the model would never see; remove that, or use "
      "--chat-template with another template, or with `default`",
      what);
}

// A template may respace a reply, and cut off tags that it then writes itself.
bool AppearsInOrder(std::string_view words, std::string_view text) {
  for (size_t at = 0; !words.empty();) {
    const Character character = FirstCharacter(words);
    const bool is_space =
        IsWhiteSpace(character.code_point) ||
        (character.code_point >= 0x1C && character.code_point <= 0x1F);  // In Python.
    if (!is_space) {
      at = text.find(words.substr(0, character.bytes), at);
      if (at == std::string_view::npos) return false;
      at += character.bytes;
    }
    words.remove_prefix(character.bytes);
  }
  return true;
}

}  // namespace

ChatLosses::ChatLosses(const ChatInput& input, const jinja::Text& text)
    : shown_bytes_(input.parts.size(), kNotShown) {
  for (const jinja::Span& span : text.spans()) {
    int64_t& bytes = shown_bytes_[span.origin];
    bytes = std::max<int64_t>(bytes, 0) + static_cast<int64_t>(span.end - span.begin);
  }
}

void ChatLosses::RequireHistory(const ChatInput& input, int64_t count) const {
  for (size_t i = 0; i < input.parts.size() && input.parts[i].message < count; ++i) {
    const ChatPart& part = input.parts[i];
    const bool is_shown = shown_bytes_[i] != kNotShown;
    const bool may_go = input.IsReply(part.message) && part.kind != Kind::kToolCall;
    if (part.is_owed && !is_shown && !may_go) throw Error(Complaint(Describe(input, part)));
    if (part.kind == Kind::kContentWrapper && is_shown) {
      Fail("the chat template cannot read {}, a list of parts; make it a string",
           Describe(input, part));
    }
  }
}

std::string ChatLosses::OfReply(const ChatInput& input, const jinja::Text& text, int64_t message,
                                const ReplyRange& range) const {
  const ChatTurn& turn = input.turns[message];
  for (size_t i = turn.first_part; i < turn.end_part; ++i) {
    if (input.parts[i].is_owed && shown_bytes_[i] == kNotShown) {
      return Complaint(Describe(input, input.parts[i]));
    }
  }
  const jinja::Value* const content =
      input.messages.items()[message - input.folded()].Find("content");
  if (content == nullptr || !content->is(jinja::Type::kString)) return "";
  const size_t header = std::min<size_t>(range.begin, kLongestHeader);
  const std::string_view shown =
      text.view().substr(range.begin - header, range.end - range.begin + header);
  for (const auto& [begin, end, origin] : content->text().spans()) {
    const std::string_view words = content->view().substr(begin, end - begin);
    if (shown_bytes_[origin] >= std::ssize(words) || AppearsInOrder(words, shown)) continue;
    return Complaint("a part of " + Describe(input, input.parts[origin]));
  }
  return "";
}

}  // namespace lapidary
