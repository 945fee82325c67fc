#pragma once

#include <optional>

#include "util/jinja/text.h"
#include "util/jinja/value.h"

namespace lapidary::jinja {

// Python's str().
void Print(const Value& value, Text& out);
Text ToText(const Value& value);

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
