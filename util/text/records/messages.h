#pragma once

#include <string>
#include <string_view>

#include "util/io/json.h"

// Brings the ways in which chats are written down to the one that transformers' templates expect.
// `source` names the record and its column, and starts each Error's message.
namespace lapidary {

// A list of messages in OpenAI's or ShareGPT's form. Each comes out with the role "system", "user",
// "assistant" or "tool", a string for its content, and objects for its calls' arguments.
OrderedJson ReadMessages(OrderedJson list, std::string_view source);

// Alpaca's [prompt, reply] pairs, or a list of messages.
OrderedJson ReadHistory(OrderedJson list, std::string_view source);

// Null for none. Each comes out as {"type": "function", "function": {...}}.
OrderedJson ReadTools(OrderedJson list, std::string_view source);

OrderedJson MakeMessage(std::string_view role, std::string content);

// A string, a number, a boolean, null, or a list of text parts.
std::string ReadText(OrderedJson value, std::string_view source);

// A list, which may be written in a string as it must be in a table. Nothing gives an empty one.
OrderedJson ReadList(OrderedJson value, std::string_view source);

}  // namespace lapidary
