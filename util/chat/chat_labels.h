#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "util/chat/chat_input.h"
#include "util/jinja/text.h"

namespace lapidary {

// What a template writes around a reply.
struct ReplyMarks {
  // A reply starts after the first of these that is there: the generation prompt or, for a template
  // that has none, the end of a user's turn or of a tool's result.
  std::vector<std::string> openings;
  std::vector<std::string> terminators;  // The tokens that may end it, as they are written.
};

// Offsets into the rendered text.
struct ReplyRange {
  size_t begin;
  size_t words_begin;  // Of its own text, which may follow more of the template's.
  size_t end;
  bool is_terminated;  // Otherwise `end` is that of its own text.

  bool operator==(const ReplyRange&) const = default;
};

// An entry for each of the first `count` messages, which `text` renders. It is empty for those that
// are no reply, and for a reply that cannot be told from its neighbours. A reply is found by the
// origins of the text, so that nothing in a message can pass for the template's marks.
std::vector<std::optional<ReplyRange>> LocateReplies(const ChatInput& input, int64_t count,
                                                     const jinja::Text& text,
                                                     const ReplyMarks& marks);

}  // namespace lapidary
