#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "util/text/jinja/value.h"

namespace lapidary {

struct Chat;

// A piece of a chat that can be told apart in the rendered text.
struct ChatPart {
  enum class Kind : uint8_t {
    kKnownRole,  // Such as "user", from which a template may build a control token.
    kOtherRole,
    kContent,
    kContentWrapper,  // What surrounds the text in {"type": "text", "text": ...}.
    kToolCall,
    kTool,
    kOther,  // Reasoning, ids and unknown keys, which templates drop on purpose.
  };

  Kind kind;
  int64_t message;       // -1 for a tool's description.
  bool is_owed = false;  // A rendering that lacks it has lost something.
};

// A chat as a template sees it. The origin of each string is an index into `parts`.
struct ChatInput {
  jinja::Value messages;
  jinja::Value tools;
  std::vector<ChatPart> parts;
  std::vector<std::string> roles;
  std::vector<double> weights;
  int64_t bytes = 0;

  bool IsReply(int64_t message) const { return message >= 0 && roles[message] == "assistant"; }
};

ChatInput ReadChat(const Chat& chat);

// A small chat with these roles, to see what a template does with it. The message before a "tool"
// calls that tool.
ChatInput MakeProbe(std::initializer_list<std::string_view> roles, bool with_tools);

}  // namespace lapidary
