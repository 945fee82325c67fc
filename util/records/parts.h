#pragma once

#include <string>
#include <string_view>

#include "util/io/json.h"

// Reads a message's content where it is a list of parts, as OpenAI, Anthropic and Gemini write it.
namespace lapidary {

struct Parts {
  std::string text;
  std::string reasoning;
  OrderedJson calls;       // Null, or a list for ReadCalls.
  OrderedJson results;     // Null, or messages of the role "tool".
  bool is_padded = false;  // A part has null for the keys of other kinds of part.
};

// Whether the value is a part, or a list of them, rather than data that happens to be structured.
bool IsPart(const OrderedJson& value);
bool HoldsParts(const OrderedJson& value);

// Of a list or of one part. Media are refused.
Parts ReadParts(OrderedJson value, std::string_view source);

}  // namespace lapidary
