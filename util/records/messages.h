#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "util/io/json.h"

// Brings the ways in which chats are written down to the one that transformers' templates expect.
// `source` names the record and its column, and starts each Error's message.
namespace lapidary {

// Reads the messages of one record. Each comes out with the role "system", "user", "assistant" or
// "tool", and objects for its calls' arguments. Its content is a string, unless it is a tool's
// result that was written as an object or a list. A reply that is not to be learned has a "weight"
// of 0.
class MessageReader {
 public:
  // The record's tools, from ReadTools, must outlive this.
  explicit MessageReader(const OrderedJson& tools) : tools_(&tools) {}

  // A list of messages in OpenAI's, ShareGPT's or Gemini's form, or one such message.
  OrderedJson ReadMessages(OrderedJson list, std::string_view source);
  // Alpaca's [prompt, reply] pairs, or a list of messages.
  OrderedJson ReadHistory(OrderedJson list, std::string_view source);
  // The messages for a pair's reply, which is text, parts, or data to be written as JSON.
  OrderedJson ReadReply(OrderedJson content, std::string_view source);

  // The keys of those messages that have no meaning here, quoted.
  std::string UnknownKeys() const;

 private:
  void Add(OrderedJson written, std::string_view source, OrderedJson& messages);
  void AddAroundResults(OrderedJson reply, OrderedJson results, std::string_view source,
                        OrderedJson& messages);
  void MoveOtherKeys(OrderedJson& written, OrderedJson& message, std::string_view source);

  const OrderedJson* tools_;
  bool is_padded_ = false;
  std::vector<std::string> unknown_keys_;
};

// Whether the value is what ReadMessages takes, rather than text or other data.
bool HoldsMessages(const OrderedJson& value);

OrderedJson MakeMessage(std::string_view role, std::string content);

// A string, a number, a boolean, null, or a list of text parts.
std::string ReadText(OrderedJson value, std::string_view source);

// A list, which may be written in a string as it must be in a table. Nothing gives an empty one.
OrderedJson ReadList(OrderedJson value, std::string_view source);

}  // namespace lapidary
