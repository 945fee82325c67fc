#include "util/chat/chat_labels.h"

#include <algorithm>

namespace lapidary {
namespace {

using Kind = ChatPart::Kind;

// Goes through the text once, a reply at a time.
class Locator {
 public:
  Locator(const ChatInput& input, int64_t count, const jinja::Text& text, const ReplyMarks& marks)
      : input_(input),
        text_(text.view()),
        spans_(text.spans()),
        marks_(marks),
        first_spans_(count, spans_.size()),
        content_ends_(count, 0) {
    for (size_t i = 0; i < spans_.size(); ++i) {
      const ChatPart& part = PartAt(i);
      if (part.message < 0) continue;
      first_spans_[part.message] = std::min(first_spans_[part.message], i);
      const bool is_said = part.kind == Kind::kContent || part.kind == Kind::kReasoning;
      if (is_said && spans_[i].begin < spans_[i].end) content_ends_[part.message] = spans_[i].end;
    }
  }

  std::optional<ReplyRange> Locate(int64_t message) {
    if (first_spans_[message] < next_span_) return std::nullopt;
    if (first_spans_[message] < spans_.size()) next_span_ = first_spans_[message];
    while (next_span_ < spans_.size() && PartAt(next_span_).message < message) ++next_span_;

    // The reply lies between what others said before it and after it.
    const size_t gap_begin = std::max(done_, next_span_ > 0 ? spans_[next_span_ - 1].end : 0);
    std::optional<size_t> first_words;
    size_t last_words = 0;
    for (; next_span_ < spans_.size() && PartAt(next_span_).message == message; ++next_span_) {
      if (PartAt(next_span_).kind == Kind::kKnownRole) continue;
      first_words = first_words.value_or(next_span_);
      last_words = next_span_;
    }
    const size_t gap_end = SpanBegin(next_span_);
    if (content_ends_[message] > gap_end) return std::nullopt;

    std::optional<size_t> begin =
        FindStart(gap_begin, first_words ? SpanBegin(*first_words) : gap_end);
    if (!begin && first_words) begin = SpanBegin(*first_words);
    if (!begin) return std::nullopt;
    const size_t words_end = first_words ? spans_[last_words].end : *begin;
    std::optional<size_t> end = FindEnd(words_end, gap_end);
    if (!end && first_words && HasResult(message)) end = FindEndOfCall(*first_words, last_words);
    done_ = end.value_or(words_end);
    return ReplyRange{.begin = *begin,
                      .words_begin = first_words ? SpanBegin(*first_words) : *begin,
                      .end = done_,
                      .is_terminated = end.has_value()};
  }

 private:
  const ChatPart& PartAt(size_t span) const { return input_.parts[spans_[span].origin]; }
  size_t SpanBegin(size_t span) const {
    return span < spans_.size() ? spans_[span].begin : text_.size();
  }
  bool HasResult(int64_t message) const {
    return message + 1 < std::ssize(first_spans_) && input_.turns[message + 1].role == "tool";
  }

  std::optional<size_t> FindStart(size_t from, size_t to) const {
    for (const std::string& opening : marks_.openings) {
      const size_t found = text_.substr(0, to).find(opening, from);
      if (found != std::string_view::npos) return found + opening.size();
    }
    return std::nullopt;
  }

  std::optional<size_t> FindEnd(size_t from, size_t to) const {
    std::optional<size_t> end;
    for (const std::string& terminator : marks_.terminators) {
      const size_t found = text_.substr(0, end.value_or(to)).find(terminator, from);
      if (found != std::string_view::npos) end = found + terminator.size();
    }
    return end;
  }

  // A result may start with the name that the call gave, which is then past the reply's end.
  std::optional<size_t> FindEndOfCall(size_t first_span, size_t last_span) const {
    for (size_t span = last_span; span > first_span; --span) {
      if (const auto end = FindEnd(spans_[span - 1].end, spans_[span].begin)) return end;
    }
    return std::nullopt;
  }

  const ChatInput& input_;
  std::string_view text_;
  const std::vector<jinja::Span>& spans_;
  const ReplyMarks& marks_;
  std::vector<size_t> first_spans_;   // By message.
  std::vector<size_t> content_ends_;  // By message.
  size_t next_span_ = 0;
  size_t done_ = 0;  // Where the previous reply ends.
};

}  // namespace

std::vector<std::optional<ReplyRange>> LocateReplies(const ChatInput& input, int64_t count,
                                                     const jinja::Text& text,
                                                     const ReplyMarks& marks) {
  Locator locator(input, count, text, marks);
  std::vector<std::optional<ReplyRange>> ranges(count);
  for (int64_t message = 0; message < count; ++message) {
    if (input.IsReply(message)) ranges[message] = locator.Locate(message);
  }
  return ranges;
}

}  // namespace lapidary
