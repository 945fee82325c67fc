#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "util/chat/call_marks.h"
#include "util/chat/chat_labels.h"
#include "util/chat/chat_renderer.h"
#include "util/chat/reasoning.h"

namespace lapidary {

// How a template frames a reply, as rendering a few small chats shows.
struct ReplyFrame {
  // All that stands between a user's words and those of the newest reply.
  struct Lead {
    std::string text;
    size_t scored;  // Its last so many bytes, which the generation prompt leaves to the model.
  };

  ReplyMarks marks;
  MessageForms forms;
  std::optional<CallMarks> call_marks;
  // The first ends a plain reply. If the template writes none, it is EOS, for us to add.
  std::vector<int32_t> terminator_ids;
  // The tag that it writes after a reply instead, if the tokenizer takes that for ordinary text.
  std::string plain_terminator;
  std::vector<Lead> leads;  // The usual ones, which spare a rendering of the prompt.

  // The end of the generation prompt that the template leaves out of finished replies: the start of
  // a block of reasoning, or an empty one.
  std::string prompt_tail;
  bool prompt_allows_reasoning = false;
  bool thinking_is_off = false;  // The template has a switch for it, which changes the prompt.
  // Around reasoning, with their line breaks.
  std::string block_start{kBlockStart};
  std::string block_end{kBlockEnd};

  // For telling that a text has been rendered.
  std::vector<std::string> chat_starts;
  std::string user_header;
  std::string reply_header;

  bool writes_terminator() const { return !marks.terminators.empty(); }
  bool has_own_tags() const { return block_end != kBlockEnd; }
  // Whether the text ends in the tag that opens reasoning, or in the one that closes it.
  bool EndsOpen(std::string_view text) const;
  bool EndsClosed(std::string_view text) const;
};

// Throws if the template cannot render a plain exchange, or nothing could end a reply.
ReplyFrame FindReplyFrame(const ChatRenderer& renderer, const Tokenizer& tokenizer);

// Where `prompt` ends in `text`, if that starts with it but for whitespace at its end.
std::optional<size_t> FindPromptEnd(std::string_view prompt, std::string_view text);

}  // namespace lapidary
