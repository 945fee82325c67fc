#pragma once

#include <string>

#include "util/text/chat_input.h"
#include "util/text/chat_labels.h"
#include "util/text/jinja/template.h"
#include "util/text/tokenizer.h"

namespace lapidary {

// One chat template, and what rendering a few small chats shows of its habits.
class ChatStyle {
 public:
  // `needs_tools` is for a template that is only ever given chats with tools.
  ChatStyle(jinja::Template chat_template, const Tokenizer& tokenizer, bool needs_tools);

  jinja::Text Render(const ChatInput& input, bool add_generation_prompt) const;

  // Throws if the template cannot render a plain exchange, or nothing could end a reply.
  const ReplyFrame& frame() const;
  // False where a system message is refused or lost.
  bool keeps_system() const { return keeps_system_; }

 private:
  ReplyFrame FindFrame(const Tokenizer& tokenizer) const;
  std::string FindOpening(const ChatInput& probe) const;
  std::string FindToolClosing() const;
  bool KeepsSystem() const;

  jinja::Template template_;
  jinja::Variables named_tokens_;
  bool needs_tools_;
  ReplyFrame frame_;
  std::string frame_error_;
  bool keeps_system_;
};

}  // namespace lapidary
