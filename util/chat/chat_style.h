#pragma once

#include <string>
#include <vector>

#include "util/chat/chat_frame.h"
#include "util/chat/chat_renderer.h"

namespace lapidary {

// One chat template with one setting of its switches, and its habits.
class ChatStyle {
 public:
  ChatStyle(ChatRenderer renderer, Tokenizer tokenizer);

  const ChatRenderer& renderer() const { return renderer_; }
  // Throws if the template cannot render a plain exchange, or nothing could end a reply.
  const ReplyFrame& frame() const;
  bool has_frame() const { return frame_error_.empty(); }

  // The chat in the form that this template takes. Training and prompting share this, so that they
  // cannot drift apart.
  ChatInput Fit(const Chat& chat) const;

 private:
  ChatRenderer renderer_;
  Tokenizer tokenizer_;
  std::vector<std::string> system_switches_;
  ReplyFrame frame_;
  std::string frame_error_;
  bool keeps_system_;  // False where a system message is refused or lost.
};

}  // namespace lapidary
