#include "util/chat/chat_passages.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "util/chat/chat_input.h"
#include "util/chat/chat_labels.h"
#include "util/error.h"
#include "util/jinja/python_string.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

// What a template has left out of a chat.
class ChatLosses {
 public:
  ChatLosses(const ChatInput& input, const jinja::Text& text);

  // Throws if the first `count` messages have lost anything but the words of replies, which a
  // template may shorten once they are history.
  void RequireHistory(const ChatInput& input, int64_t count) const;
  // Empty if the reply, which lies in `range` of the same text, is whole. Otherwise the complaint.
  std::string OfReply(const ChatInput& input, const jinja::Text& text, int64_t message,
                      const ReplyRange& range) const;

 private:
  static constexpr int64_t kNotShown = -1;

  std::vector<int64_t> shown_bytes_;  // By part.
};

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

using jinja::Text;

// The first `count` messages as the template renders them.
struct Rendering {
  Rendering(const ChatStyle& style, const ChatInput& input, int64_t messages)
      : count(messages),
        text(style.renderer().Render(input, count, false)),
        losses(input, text),
        ranges(LocateReplies(input, count, text, style.frame().marks)) {
    losses.RequireHistory(input, count);
  }

  int64_t count;
  Text text;
  ChatLosses losses;
  std::vector<std::optional<ReplyRange>> ranges;
};

// A rendering that ends in a reply, which is as the model must write it.
struct Newest {
  Rendering rendering;
  ReplyRange range{};
  bool follows_prompt = true;
};

class NewestReader {
 public:
  NewestReader(const ChatStyle& style, const ChatInput& input, int64_t message)
      : style_(style),
        frame_(style.frame()),
        input_(input),
        message_(message),
        turn_(input.turns[message]),
        newest_{.rendering = Rendering(style, input, message + 1)} {}

  Newest Read() && {
    const Rendering& rendering = newest_.rendering;
    const std::optional<ReplyRange>& found = rendering.ranges[message_];
    if (!found) {
      Fail(
          "cannot tell where message {}, a reply, lies in the chat template's output; use "
          "--chat-template with another template, or with `default`",
          message_ + 1);
    }
    newest_.range = *found;
    const std::string loss = rendering.losses.OfReply(input_, rendering.text, message_, *found);
    Require(loss.empty(), "{}", loss);
    if (!FindUsualStart()) FindStartByPrompt();
    CompleteReasoning();
    return std::move(newest_);
  }

 private:
  std::string_view text() const { return newest_.rendering.text.view(); }
  bool shows_reasoning() const { return turn_.has_reasoning && turn_.loose_reasoning.size() == 0; }

  bool FindUsualStart() {
    if (message_ == 0 || input_.turns[message_ - 1].role != "user") return false;
    const std::string_view before = text().substr(0, newest_.range.words_begin);
    const auto lead = std::ranges::find_if(
        frame_.leads, [&](const ReplyFrame::Lead& usual) { return before.ends_with(usual.text); });
    if (lead == frame_.leads.end()) return false;
    newest_.range.begin = before.size() - lead->scored;
    if (!shows_reasoning()) missing_tail_ = frame_.prompt_tail;
    return true;
  }

  void FindStartByPrompt() {
    if (message_ == input_.folded()) return;  // No model is prompted for the first message.
    const std::optional<Text> rendered = TryToRenderPrompt();
    if (!rendered) return;
    std::string_view prompt = rendered->view();
    if (input_.IsReply(message_ - 1)) {
      // Nor for a second reply in a row, so a template's prompt for that need not make sense.
      ReplyRange& range = newest_.range;
      if (text().substr(0, range.words_begin).starts_with(prompt))
        range.begin = std::max(range.begin, prompt.size());
      return;
    }
    // A prompt may open reasoning after a tool's result, though not after a question.
    const std::string_view tail =
        frame_.has_own_tags() && frame_.EndsOpen(prompt) ? frame_.block_start : frame_.prompt_tail;
    if (!text().starts_with(prompt) && prompt.ends_with(tail) && !shows_reasoning() &&
        text().starts_with(prompt.substr(0, prompt.size() - tail.size()))) {
      prompt.remove_suffix(tail.size());
      missing_tail_ = tail;
    }
    const std::optional<size_t> end = FindPromptEnd(prompt, text());
    newest_.follows_prompt = end && *end <= newest_.range.end;
    if (end && newest_.follows_prompt) newest_.range.begin = *end;
  }

  std::optional<Text> TryToRenderPrompt() const {
    try {
      return style_.renderer().Render(input_, message_, true);
    } catch (const Error&) {
      return std::nullopt;  // As for a greeting before any question.
    }
  }

  // Puts back what the model sees or writes, but the template keeps out of every finished reply.
  void CompleteReasoning() {
    ReplyRange& range = newest_.range;
    const Text& reasoning = turn_.loose_reasoning;
    const bool is_open = frame_.EndsOpen(missing_tail_);
    const bool is_closed =
        missing_tail_.empty() ? frame_.EndsClosed(text().substr(0, range.begin)) : !is_open;
    if (turn_.has_reasoning && (is_closed || frame_.thinking_is_off))
      newest_.follows_prompt = false;
    Require(reasoning.size() == 0 || newest_.follows_prompt,
            "the chat template leaves out the reasoning of message {}, and its generation prompt "
            "has no place for any; remove that, or see --chat-template-kwargs and --chat-template",
            message_ + 1);
    if (missing_tail_.empty() && reasoning.size() == 0) return;

    Text inserted(missing_tail_);
    if (reasoning.size() > 0 && !is_open) inserted.Append(frame_.block_start);
    if (reasoning.size() > 0) inserted.Append(reasoning).Append(frame_.block_end);
    // A line break here would join the prompt's last into one token.
    if (reasoning.size() == 0 && is_open)
      inserted.Append(jinja::Strip(frame_.block_end, jinja::Side::kLeft));
    Text& whole = newest_.rendering.text;
    Text completed = whole.Slice(0, range.begin);
    completed.Append(inserted).Append(whole.Slice(range.begin, whole.size()));
    whole = std::move(completed);
    range.begin += missing_tail_.size();
    range.words_begin += inserted.size();
    range.end += inserted.size();
  }

  const ChatStyle& style_;
  const ReplyFrame& frame_;
  const ChatInput& input_;
  int64_t message_;
  const ChatTurn& turn_;
  Newest newest_;
  std::string_view missing_tail_;  // Of the generation prompt.
};

// Takes a chat's replies from the last to the first. To render each one's history anew would take
// quadratic time, so once a reply has proved unchanged, earlier ones of its kind are taken to be.
class PassageFinder {
 public:
  PassageFinder(const ChatStyle& style, const ChatInput& input) : style_(style), input_(input) {}

  // For the messages after the last reply to be learned.
  void OpenWhole() { Open(Rendering(style_, input_, input_.size())); }

  void Add(int64_t message) {
    const std::optional<ReplyRange> seen = FindWhole(message);
    if (seen && unchanged_.contains(KindOf(message))) {
      passage_.replies.push_back(*seen);
      return;
    }
    std::optional<Newest> newest;
    try {
      newest = NewestReader(style_, input_, message).Read();
    } catch (const Error&) {
      if (!seen) throw;
      passage_.replies.push_back(*seen);  // The template takes no chat that ends there.
      return;
    }
    const ReplyRange range = newest->range;
    if (!Covers(*newest)) {
      if (open_) passage_.news_begin = open_->ranges[message].value_or(ReplyRange{}).end;
      Close();
      Open(std::move(newest->rendering));
      passage_.lacks_terminator = !range.is_terminated;
    } else if (seen == range && newest->follows_prompt) {
      unchanged_.insert(KindOf(message));
    }
    passage_.replies.push_back(range);
    if (!newest->follows_prompt) ++passage_.unprompted_replies;
  }

  std::vector<ChatPassage> Finish() && {
    Close(/*keeps_unscored=*/true);
    std::ranges::reverse(passages_);
    return std::move(passages_);
  }

 private:
  // All that templates are known to look at in choosing how to render an earlier reply.
  using ReplyKind = std::tuple<std::string_view, std::string_view, bool, bool, bool, size_t>;
  ReplyKind KindOf(int64_t message) const {
    const ChatTurn& turn = input_.turns[message];
    const auto role_at = [&](int64_t index) {
      return index >= 0 && index < input_.size() ? std::string_view(input_.turns[index].role) : "";
    };
    const auto parts = std::span(input_.parts).first(turn.end_part).subspan(turn.first_part);
    const bool has_content = std::ranges::any_of(parts, [](const ChatPart& part) {
      return part.kind == ChatPart::Kind::kContent && part.is_owed;
    });
    return {role_at(message - 1), role_at(message + 1), message > last_question_,
            has_content,          turn.has_reasoning,   std::min<size_t>(turn.calls, 2)};
  }

  // Where the open passage has the reply, if it has all of it.
  std::optional<ReplyRange> FindWhole(int64_t message) const {
    if (!open_ || input_.turns[message].loose_reasoning.size() > 0) return std::nullopt;
    const std::optional<ReplyRange>& range = open_->ranges[message];
    const bool is_whole = range && HasEnd(message, *range) &&
                          open_->losses.OfReply(input_, open_->text, message, *range).empty();
    return is_whole ? range : std::nullopt;
  }

  // Without a terminator a reply ends with its words, but a call goes on in the template's text.
  bool HasEnd(int64_t message, const ReplyRange& range) const {
    return range.is_terminated ||
           (!style_.frame().writes_terminator() && input_.turns[message].calls == 0);
  }

  bool Covers(const Newest& newest) const {
    return open_ && HasEnd(newest.rendering.count - 1, newest.range) &&
           open_->text.view().starts_with(newest.rendering.text.view().substr(0, newest.range.end));
  }

  void Open(Rendering rendering) {
    last_question_ = rendering.count - 1;
    while (last_question_ >= 0 && input_.turns[last_question_].role != "user") --last_question_;
    open_ = std::move(rendering);
    passage_ = ChatPassage();
    unchanged_.clear();
  }

  void Close(bool keeps_unscored = false) {
    if (!open_ || (passage_.replies.empty() && !keeps_unscored)) return;
    passage_.text = std::move(open_->text);
    passages_.push_back(std::move(passage_));
  }

  const ChatStyle& style_;
  const ChatInput& input_;
  std::vector<ChatPassage> passages_;

  std::optional<Rendering> open_;
  ChatPassage passage_;
  int64_t last_question_ = -1;
  std::set<ReplyKind> unchanged_;
};

}  // namespace

std::vector<ChatPassage> FindPassages(const ChatStyle& style, const ChatInput& input,
                                      const std::vector<int64_t>& replies) {
  PassageFinder finder(style, input);
  if (replies.empty() || replies.back() + 1 < input.size()) finder.OpenWhole();
  for (const int64_t reply : std::views::reverse(replies)) finder.Add(reply);
  return std::move(finder).Finish();
}

Text RenderPrompt(const ChatStyle& style, const ChatInput& input) {
  Text text = style.renderer().Render(input, input.size(), true);
  ChatLosses(input, text).RequireHistory(input, input.size());
  return text;
}

}  // namespace lapidary
