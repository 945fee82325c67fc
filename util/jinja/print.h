#pragma once

#include <optional>

#include "util/jinja/text.h"
#include "util/jinja/value.h"

namespace lapidary::jinja {

// Python's str().
void Print(const Value& value, Text& out);
Text ToText(const Value& value);
// Python's repr().
void PrintRepresentation(const Value& value, Text& out);
// What it puts between a string's quotes.
Text EscapeForPython(const Text& text, char quote);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator{", "};
  Text key_separator{": "};
};

// Python's json.dumps().
Text ToJson(const Value& value, const JsonStyle& style);

}  // namespace lapidary::jinja
