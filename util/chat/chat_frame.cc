#include "util/chat/chat_frame.h"

#include <algorithm>
#include <utility>

#include "util/chat/chat_forms.h"
#include "util/chat/reasoning.h"
#include "util/error.h"
#include "util/jinja/python_string.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

using Kind = ChatPart::Kind;

bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

std::string_view CommonStart(std::string_view first, std::string_view second) {
  return {first.begin(), std::ranges::mismatch(first, second).in1};
}

bool EndsInTag(std::string_view text, std::string_view tag) {
  return !Trimmed(tag).empty() && TrimmedEnd(text).ends_with(Trimmed(tag));
}

struct Token {
  int32_t id;
  std::string text;
};

class FrameFinder {
 public:
  FrameFinder(const ChatRenderer& renderer, const Tokenizer& tokenizer)
      : renderer_(renderer),
        tokenizer_(tokenizer),
        exchange_(renderer.Probe(ProbeMessages({"user", "assistant"}))),
        unprompted_(renderer.Probe(ProbeMessages({"user"}))),
        prompted_(renderer.Probe(ProbeMessages({"user"}), true)),
        continued_(renderer.Probe(ProbeMessages({"user", "assistant", "user"}))) {}

  ReplyFrame Find() && {
    FindTerminator();
    frame_.forms = FindMessageForms(renderer_, tokenizer_, terminator());
    frame_.call_marks = FindCallMarks(renderer_, frame_.forms, tokenizer_);
    frame_.thinking_is_off = IsThinkingOff();
    // The last reply may open as the generation prompt does, with a thinking block, and others not.
    frame_.reply_header = FindOpening(continued_);
    frame_.marks.openings = {FindOpening(exchange_), frame_.reply_header, FindToolClosing()};
    std::erase(frame_.marks.openings, "");
    if (frame_.writes_terminator()) FindCallTerminator();
    FindReasoningTags();
    FindLeads();
    FindChatStarts();
    return std::move(frame_);
  }

 private:
  std::string_view terminator() const {
    return frame_.writes_terminator() ? std::string_view(frame_.marks.terminators[0]) : "";
  }

  // Those that are more than whitespace.
  std::vector<Token> Tokenize(std::string_view text) const {
    const Encoding encoding = tokenizer_.EncodeExcept(text, {});
    std::vector<Token> tokens;
    for (size_t i = 0; i < encoding.ids.size(); ++i) {
      const auto [begin, end] = encoding.ranges[i];
      const std::string_view written = Trimmed(text.substr(begin, end - begin));
      if (!written.empty()) tokens.push_back({.id = encoding.ids[i], .text = std::string(written)});
    }
    return tokens;
  }

  std::vector<Token> FindControls(std::string_view text) const {
    std::vector<Token> tokens = Tokenize(text);
    std::erase_if(tokens, [&](const Token& token) {
      return !tokenizer_.IsControl(token.id) && token.id != tokenizer_.eos_id();
    });
    return tokens;
  }

  void AddTerminator(const Token& token) {
    frame_.terminator_ids.push_back(token.id);
    frame_.marks.terminators.push_back(token.text);
  }

  void FindTerminator() {
    const std::vector<Token> ending = FindControls(exchange_.After(1));
    const std::vector<Token> user_ending = FindControls(prompted_.After(0));
    // Where EOS ends every turn, a control token before it only closes a part of the reply.
    const auto eos = std::ranges::find(ending, tokenizer_.eos_id(), &Token::id);
    if (eos != ending.end() && !user_ending.empty() && user_ending[0].id == eos->id) {
      AddTerminator(*eos);
    } else if (!ending.empty()) {
      AddTerminator(ending[0]);
    } else {
      Require(tokenizer_.eos_id() >= 0,
              "no token can end a reply: the chat template writes none, and the tokenizer has no "
              "EOS; name an \"eos_token\" in tokenizer_config.json");
      frame_.terminator_ids = {tokenizer_.eos_id()};
      const std::string_view tag = Trimmed(exchange_.After(1));
      if (tag.size() > 2 && tag.starts_with('<') && tag.ends_with('>'))
        frame_.plain_terminator = tag;
    }
  }

  // A reply that calls a tool may end in a token of its own, or in the one that opens the result.
  void FindCallTerminator() {
    const auto call = renderer_.TryProbe(ProbeMessages({"user", "call"}), false, &frame_.forms);
    if (!call || call->Find(Kind::kToolCall, 1) == nullptr) return;
    const std::string_view ending = call->Ending();
    const std::vector<Token> tokens = Tokenize(ending);
    if (Contains(ending, terminator()) || tokens.empty()) return;
    const auto eos = std::ranges::find(tokens, tokenizer_.eos_id(), &Token::id);
    const Token& last = eos != tokens.end() ? *eos : tokens.back();
    const bool is_tag = last.text.size() > 2 && (last.text[0] == '<' || last.text[0] == '[');
    if (!tokenizer_.IsControl(last.id) && !is_tag) return;
    // To stop at a tag that closes each call would allow only one.
    if (const auto two =
            renderer_.TryProbe(ProbeMessages({"user", "calls"}), false, &frame_.forms)) {
      const jinja::Span* const first = two->Find(Kind::kToolCall, 1);
      const std::string_view calls =
          two->text.view().substr(0, two->text.size() - two->Ending().size());
      if (first != nullptr && Contains(calls.substr(first->begin), last.text)) return;
    }
    AddTerminator(last);
  }

  // What the generation prompt shares with the way that `probe` leads up to its first reply.
  // Without a generation prompt, that is the end of the user's turn.
  std::string FindOpening(const ChatProbe& probe) const {
    const std::string_view lead = CommonStart(prompted_.After(0), probe.After(0));
    const size_t closing = CommonStart(lead, unprompted_.After(0)).size();
    return std::string(closing < lead.size() ? lead.substr(closing) : lead);
  }

  // Where the reply goes on in the same turn, what comes before the result's closing mark may
  // depend on the result, as a quote does.
  std::string FindToolClosing() const {
    const OrderedJson messages = ProbeMessages({"user", "call", "tool"});
    const auto prompted = renderer_.TryProbe(messages, true, &frame_.forms);
    if (!prompted) return "";
    const std::string_view closing = prompted->Ending();
    const auto unprompted = renderer_.TryProbe(messages, false, &frame_.forms);
    if (!frame_.call_marks || !unprompted) return std::string(closing);
    const std::vector<Token> tokens = Tokenize(unprompted->Ending());
    const size_t mark = tokens.empty() ? 0 : closing.find(tokens.back().text);
    return std::string(mark == std::string_view::npos ? closing : closing.substr(mark));
  }

  std::optional<ChatProbe> ProbeReasoning(std::string_view role = "assistant") const {
    OrderedJson messages = ProbeMessages({"user", role});
    messages[1][kReasoningKeys[0]] = "Thought";
    std::optional<ChatProbe> probe = renderer_.TryProbe(std::move(messages), false, &frame_.forms);
    if (probe && probe->Find(Kind::kReasoning, 1) == nullptr) probe.reset();
    return probe;
  }

  // The tags are what reasoning adds to a reply. Some templates write them only beside a call.
  void FindReasoningTags() {
    MessageForms& forms = frame_.forms;
    const bool needs_call =
        forms.reasoning.key == nullptr && forms.reasoning_with_calls.key != nullptr;
    const std::optional<ChatProbe> probe = ProbeReasoning(needs_call ? "call" : "assistant");
    if (!probe) return;
    const std::string_view lead = probe->LeadUpTo(Kind::kReasoning, 1);
    const size_t header = CommonStart(lead, continued_.After(0)).size();
    const size_t close_begin = probe->Find(Kind::kReasoning, 1)->end;
    size_t close_end = probe->text.size() - probe->After(0).size();
    if (needs_call) {
      const auto plain = renderer_.TryProbe(ProbeMessages({"user", "call"}), false, &forms);
      if (!plain || plain->After(0).size() < header) return;
      const std::string_view call = plain->After(0).substr(header);
      if (probe->text.view().ends_with(call)) close_end = probe->text.size() - call.size();
    } else {
      close_end += probe->LeadUpTo(Kind::kContent, 1).size();
    }
    const std::string_view close =
        probe->text.view().substr(close_begin, std::max(close_end, close_begin) - close_begin);
    if (Contains(close, kThinkClose) || Trimmed(close).empty()) return;
    frame_.block_start = lead.substr(header);
    frame_.block_end = close;
    // <think> means nothing to this model.
    forms.reasoning.is_inline = forms.reasoning_with_calls.is_inline = false;
  }

  bool IsThinkingOff() const {
    const auto keeps_prompt = [&](bool is_on) {
      const auto probe =
          renderer_.WithArgument(kThinkingArgument, is_on).TryProbe(ProbeMessages({"user"}), true);
      return !probe || probe->text.view() == prompted_.text.view();
    };
    return !keeps_prompt(true) && keeps_prompt(false);
  }

  bool AddLead(std::string_view lead) {
    const std::optional<size_t> end = FindPromptEnd(prompted_.After(0), lead);
    if (end) frame_.leads.push_back({.text = std::string(lead), .scored = lead.size() - *end});
    return end.has_value();
  }

  void FindLeads() {
    const std::string_view prompt = prompted_.After(0);
    const std::string_view lead = exchange_.LeadUpTo(Kind::kContent, 1);
    const bool is_closed = frame_.EndsClosed(prompt);
    if (!AddLead(lead) && prompt.starts_with(lead) && (is_closed || frame_.EndsOpen(prompt))) {
      frame_.prompt_tail = prompt.substr(lead.size());
      frame_.leads.push_back({.text = std::string(lead), .scored = 0});
      // The prompt has the block's start, which the content must not repeat.
      frame_.forms.reasoning.is_inline = frame_.forms.reasoning_with_calls.is_inline = false;
    }
    const std::optional<ChatProbe> reasoned = ProbeReasoning();
    const bool follows = !reasoned || AddLead(reasoned->LeadUpTo(Kind::kReasoning, 1));
    frame_.prompt_allows_reasoning = follows && !is_closed && !frame_.thinking_is_off;
  }

  std::string WithoutStart(std::string_view text) const {
    const auto strip = [](std::string_view rest) { return jinja::Strip(rest, jinja::Side::kLeft); };
    return std::string(strip(tokenizer_.WithoutLeadingBos(strip(text))));
  }

  void FindChatStarts() {
    if (continued_.Find(Kind::kContent, 1) == nullptr ||
        continued_.Find(Kind::kContent, 2) == nullptr) {
      return;
    }
    std::string_view between = continued_.LeadUpTo(Kind::kContent, 2);
    if (const size_t at = between.find(terminator()); at != std::string_view::npos) {
      between.remove_prefix(at + terminator().size());
    }
    frame_.user_header = WithoutStart(between);
    frame_.chat_starts = {frame_.user_header};
    for (const auto& probe : {std::optional(exchange_),
                              renderer_.TryProbe(ProbeMessages({"system", "user", "assistant"}))}) {
      const jinja::Span* const first = probe ? probe->Find(Kind::kContent, 0) : nullptr;
      if (!probe || first == nullptr) continue;
      const std::string start = WithoutStart(probe->text.view().substr(0, first->begin));
      const size_t line_end = start.find('\n');
      frame_.chat_starts.push_back(line_end == std::string::npos ? start
                                                                 : start.substr(0, line_end + 1));
    }
    std::erase(frame_.chat_starts, "");
  }

  const ChatRenderer& renderer_;
  const Tokenizer& tokenizer_;
  ChatProbe exchange_;
  ChatProbe unprompted_;
  ChatProbe prompted_;
  ChatProbe continued_;
  ReplyFrame frame_;
};

}  // namespace

bool ReplyFrame::EndsOpen(std::string_view text) const { return EndsInTag(text, block_start); }
bool ReplyFrame::EndsClosed(std::string_view text) const { return EndsInTag(text, block_end); }

ReplyFrame FindReplyFrame(const ChatRenderer& renderer, const Tokenizer& tokenizer) {
  return FrameFinder(renderer, tokenizer).Find();
}

std::optional<size_t> FindPromptEnd(std::string_view prompt, std::string_view text) {
  const size_t shared = CommonStart(prompt, text).size();
  return shared >= TrimmedEnd(prompt).size() ? std::optional(shared) : std::nullopt;
}

}  // namespace lapidary
