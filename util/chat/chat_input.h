#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "util/chat/call_syntax.h"
#include "util/chat/chat.h"
#include "util/jinja/value.h"

namespace lapidary {

// A piece of a chat that can be told apart in the rendered text.
struct ChatPart {
  enum class Kind : uint8_t {
    kKnownRole,  // Such as "user", from which a template may build a control token.
    kOtherRole,
    kContent,
    kContentWrapper,  // What surrounds the text in {"type": "text", "text": ...}.
    kReasoning,
    kToolCall,
    kTool,
    kOther,  // Ids, unknown keys and the template's arguments, which may be dropped on purpose.
  };

  Kind kind;
  int64_t message;       // -1 for a tool's description or an argument.
  bool is_owed = false;  // A rendering that lacks it has lost something.
};

struct ChatTurn {
  std::string role;
  double weight = 1;
  size_t calls = 0;
  bool has_reasoning = false;
  jinja::Text loose_reasoning;  // What the template has no place for, not even in the content.
  // The message with its calls' results in it, if the template takes them so.
  jinja::Value answered;
  size_t first_part = 0;  // Its parts are consecutive.
  size_t end_part = 0;
};

// A chat as a template sees it. The origin of each string is an index into `parts`.
struct ChatInput {
  jinja::Value messages;  // One for each turn, less a first that was folded into the second.
  jinja::Value tools;
  jinja::Value arguments;  // A dict, or undefined.
  std::vector<ChatPart> parts;
  std::vector<ChatTurn> turns;
  int64_t bytes = 0;

  int64_t size() const { return std::ssize(turns); }
  int64_t folded() const { return size() - std::ssize(messages.items()); }
  bool IsReply(int64_t message) const { return message >= 0 && turns[message].role == "assistant"; }
};

// Where a template shows the reasoning of the newest reply.
struct ReasoningPlace {
  const char* key = nullptr;  // Of the message, if there is one.
  bool is_inline = true;      // A block at the start of the content is kept.
};

inline constexpr const char* kHeldResultsKey = "tool_responses";

// What a template needs, where templates disagree.
struct MessageForms {
  ReasoningPlace reasoning;
  ReasoningPlace reasoning_with_calls;
  CallSyntax call_syntax = CallSyntax::kOther;
  bool calls_go_in_content = false;  // The template never reads "tool_calls".
  bool calls_have_null_content = false;
  bool arguments_are_strings = false;
  bool arguments_are_objects = false;        // A list would be lost or rejected.
  bool parameters_need_schema = false;       // They are shown only from "parameters"."properties".
  std::vector<std::string> lost_parameters;  // Names that the template takes for keywords.
  bool results_need_names = false;
  bool calls_hold_results = false;   // Under kHeldResultsKey, each as {"name", "response"}.
  bool results_are_wrapped = false;  // An object is taken only as such a "response".
  // Otherwise a tool's result that is an object or a list is given as JSON text.
  std::function<bool(const OrderedJson&)> takes_result;
};

// Without `forms`, the messages stay exactly as they are.
ChatInput ReadChat(const Chat& chat, const MessageForms* forms = nullptr);

}  // namespace lapidary
