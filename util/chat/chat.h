#pragma once

#include "util/io/json.h"

namespace lapidary {

// A conversation as transformers' apply_chat_template takes it.
struct Chat {
  // Objects, each with a string "role", and as a rule a string "content". The replies are those of
  // the role "assistant". Other keys, such as "tool_calls", are the template's business.
  OrderedJson messages = OrderedJson::array();
  OrderedJson tools;  // Null, or an array of the tools' descriptions.
  OrderedJson
      arguments;  // Null, or an object of the template's variables, such as "enable_thinking".
};

// Unless it is empty, or the chat has its own.
inline void AddSystemPrompt(Chat& chat, const std::string& prompt) {
  if (prompt.empty() || chat.messages.empty() || chat.messages.front().at("role") == "system")
    return;
  chat.messages.insert(chat.messages.begin(), OrderedJson{{"role", "system"}, {"content", prompt}});
}

// Of a message as a record gives it, in which every way to mask a reply has become its "weight".
inline bool IsScoredReply(const OrderedJson& message) {
  const auto weight = message.find("weight");
  const bool is_masked = weight != message.end() && (*weight == 0 || *weight == false);
  return message.at("role").get_ref<const std::string&>() == "assistant" && !is_masked;
}

}  // namespace lapidary
