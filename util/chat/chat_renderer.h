#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string_view>

#include "util/chat/chat_input.h"
#include "util/jinja/template.h"
#include "util/tokenizer/tokenizer.h"

namespace lapidary {

// A small chat and its rendering, which shows what a template does.
struct ChatProbe {
  ChatInput input;
  jinja::Text text;

  // The first span that shows that part of the message, or null.
  const jinja::Span* Find(ChatPart::Kind kind, int64_t message) const;
  // The text after the message's content. Throws if the template leaves that out.
  std::string_view After(int64_t message) const;
  // The text between the previous message's content and the start of this part.
  std::string_view LeadUpTo(ChatPart::Kind kind, int64_t message) const;
  // The text after all that came from the chat.
  std::string_view Ending() const;
};

// Messages of these roles. "call" stands for a reply that makes one, and "calls" for two.
OrderedJson ProbeMessages(std::initializer_list<std::string_view> roles);

// Gives a chat template the variables that transformers gives it.
class ChatRenderer {
 public:
  // Probes have the template's `arguments`, and tools if the template cannot do without.
  ChatRenderer(jinja::Template chat_template, const Tokenizer& tokenizer, bool needs_tools,
               OrderedJson arguments = nullptr);

  // Copies whose probes have this argument too, or always have these tools.
  ChatRenderer WithArgument(const char* name, OrderedJson value) const;
  ChatRenderer WithTools(OrderedJson tools) const;

  bool needs_tools() const { return needs_tools_; }
  const jinja::Template& chat_template() const { return template_; }
  // Of the first `count` messages.
  jinja::Text Render(const ChatInput& input, int64_t count, bool add_generation_prompt) const;

  ChatProbe Probe(OrderedJson messages, bool add_generation_prompt = false,
                  const MessageForms* forms = nullptr) const;
  // Nothing where the template raises an error.
  std::optional<ChatProbe> TryProbe(OrderedJson messages, bool add_generation_prompt = false,
                                    const MessageForms* forms = nullptr) const;

 private:
  jinja::Template template_;
  jinja::Variables named_tokens_;
  bool needs_tools_;
  OrderedJson arguments_;
  OrderedJson tools_;
};

}  // namespace lapidary
