#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "util/text/chat_input.h"
#include "util/text/jinja/text.h"
#include "util/text/tokenizer.h"

namespace lapidary {

// What a template writes around a reply.
struct ReplyFrame {
  // A reply starts after the first of these that is there: the generation prompt or, for a template
  // that has none, the end of a user's turn or of a tool's result.
  std::vector<std::string> openings;
  int32_t terminator_id = -1;
  bool is_terminator_written = false;  // Otherwise it is EOS, for us to add.
};

// A label for each token of the rendered chat, which scores the replies. A reply is found by the
// origins of the text, because a template may render a turn differently once others follow. If the
// chat ends in a reply without a terminator, `tokens` gains one.
std::vector<int32_t> LabelReplies(const ChatInput& input, const jinja::Text& text,
                                  const ReplyFrame& frame, Encoding& tokens);

}  // namespace lapidary
