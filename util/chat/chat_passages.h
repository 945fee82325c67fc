#pragma once

#include <cstdint>
#include <vector>

#include "util/chat/chat_style.h"

namespace lapidary {

// A rendering of a chat's first messages, and the replies that are learned from it.
struct ChatPassage {
  jinja::Text text;
  std::vector<ReplyRange> replies;  // In no order.
  // The model must learn to stop where the text ends, though the template writes no terminator.
  bool lacks_terminator = false;
  size_t news_begin = 0;  // Of what follows the last reply of the passage before.
  // Replies that do not follow the generation prompt, as the template renders that.
  int64_t unprompted_replies = 0;
};

// Puts each of `replies`, which are ascending indexes of messages, in exactly one passage. There it
// stands as the template renders the newest reply, after its history as the template renders that.
// A reply shares the passage of later ones if the template leaves it unchanged once they follow.
// There is at least one passage, and they are in the order of the chat.
std::vector<ChatPassage> FindPassages(const ChatStyle& style, const ChatInput& input,
                                      const std::vector<int64_t>& replies);

// The text after which the model writes the next reply.
jinja::Text RenderPrompt(const ChatStyle& style, const ChatInput& input);

}  // namespace lapidary
