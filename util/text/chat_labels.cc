#include "util/text/chat_labels.h"

#include <algorithm>
#include <optional>

#include "util/error.h"
#include "util/text/example.h"

namespace lapidary {
namespace {

using Kind = ChatPart::Kind;

// Where a reply lies in the text.
struct Place {
  ByteRange gap;                   // Between what others said before it and after it.
  std::optional<ByteRange> words;  // From the first to the last of its own spans, but for its role.
};

// Goes through the text once, a reply at a time.
class Labeler {
 public:
  Labeler(const ChatInput& input, const jinja::Text& text, const ReplyFrame& frame,
          Encoding& tokens)
      : input_(input),
        text_(text.view()),
        spans_(text.spans()),
        frame_(frame),
        tokens_(tokens),
        labels_(tokens.ids.size(), kUnscored),
        first_spans_(input.roles.size(), spans_.size()),
        content_ends_(input.roles.size(), 0) {
    for (size_t i = 0; i < spans_.size(); ++i) {
      const ChatPart& part = PartAt(i);
      if (part.message < 0) continue;
      first_spans_[part.message] = std::min(first_spans_[part.message], i);
      if (part.kind == Kind::kContent) content_ends_[part.message] = spans_[i].end;
    }
  }

  std::vector<int32_t> Run() {
    for (int64_t message = 0; message < std::ssize(input_.roles); ++message) {
      if (input_.IsReply(message)) Label(message);
    }
    return std::move(labels_);
  }

 private:
  const ChatPart& PartAt(size_t span) const { return input_.parts[spans_[span].origin]; }

  static void RequireFound(bool is_found, std::string_view what, int64_t message) {
    Require(is_found,
            "cannot tell where message {}, a reply, {} in the chat template's output; use "
            "--chat-template with another template, or with `default`",
            message + 1, what);
  }

  Place Locate(int64_t message) {
    if (first_spans_[message] < spans_.size()) {
      RequireFound(first_spans_[message] >= next_span_, "starts", message);
      next_span_ = first_spans_[message];
    } else {
      while (next_span_ < spans_.size() && PartAt(next_span_).message < message) ++next_span_;
    }
    Place place{.gap = {std::max(done_, next_span_ > 0 ? spans_[next_span_ - 1].end : 0)}};
    for (; next_span_ < spans_.size() && PartAt(next_span_).message == message; ++next_span_) {
      if (PartAt(next_span_).kind == Kind::kKnownRole) continue;
      const jinja::Span& span = spans_[next_span_];
      place.words = {place.words ? place.words->begin : span.begin, span.end};
    }
    place.gap.end = next_span_ < spans_.size() ? spans_[next_span_].begin : text_.size();
    RequireFound(content_ends_[message] <= place.gap.end, "ends", message);
    return place;
  }

  size_t FindStart(const Place& place, int64_t message) const {
    const std::string_view before =
        text_.substr(0, place.words.value_or(ByteRange{place.gap.end}).begin);
    for (const std::string& opening : frame_.openings) {
      const size_t found = before.find(opening, place.gap.begin);
      if (found != std::string_view::npos) return found + opening.size();
    }
    RequireFound(place.words.has_value(), "starts", message);
    return place.words->begin;
  }

  // The first token that lies after `offset`, wholly or in part.
  size_t TokenAfter(size_t offset) const {
    const auto is_before = [&](const ByteRange& range) {
      return range.end <= offset && range.begin < offset;
    };
    return std::ranges::partition_point(tokens_.ranges, is_before) - tokens_.ranges.begin();
  }

  // The token after the last one of a reply whose own text ends at `words_end`.
  size_t FindEnd(size_t words_end, size_t gap_end, int64_t message) {
    const size_t after_words = TokenAfter(words_end);
    for (size_t i = after_words; i < labels_.size() && tokens_.ranges[i].end <= gap_end; ++i) {
      if (tokens_.ids[i] == frame_.terminator_id) return i + 1;
    }
    if (message + 1 == std::ssize(input_.roles)) {
      tokens_.ids.push_back(frame_.terminator_id);
      tokens_.ranges.push_back({text_.size(), text_.size()});
      labels_.push_back(kUnscored);
      return labels_.size();
    }
    // Some templates run consecutive replies together.
    RequireFound(!frame_.is_terminator_written || input_.IsReply(message + 1), "ends", message);
    return after_words;
  }

  void Label(int64_t message) {
    const double weight = input_.weights[message];
    Require(weight == 0 || weight == 1, "the \"weight\" of message {} must be 0 or 1", message + 1);
    const Place place = Locate(message);
    const size_t start = FindStart(place, message);
    const size_t first = TokenAfter(start);
    const size_t end = FindEnd(place.words ? place.words->end : start, place.gap.end, message);
    for (size_t i = first; i < end; ++i) {
      if (weight == 1) labels_[i] = tokens_.ids[i];
      done_ = tokens_.ranges[i].end;
    }
  }

  const ChatInput& input_;
  std::string_view text_;
  const std::vector<jinja::Span>& spans_;
  const ReplyFrame& frame_;
  Encoding& tokens_;
  std::vector<int32_t> labels_;
  std::vector<size_t> first_spans_;   // By message.
  std::vector<size_t> content_ends_;  // By message.
  size_t next_span_ = 0;
  size_t done_ = 0;  // Where the previous reply ends.
};

}  // namespace

std::vector<int32_t> LabelReplies(const ChatInput& input, const jinja::Text& text,
                                  const ReplyFrame& frame, Encoding& tokens) {
  return Labeler(input, text, frame, tokens).Run();
}

}  // namespace lapidary
