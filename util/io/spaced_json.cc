#include "util/io/spaced_json.h"

namespace lapidary {

std::string SpacedJson(const OrderedJson& value) {
  std::string text;
  bool is_in_string = false;
  bool is_escaped = false;
  for (const char byte : value.dump()) {
    text += byte;
    if (byte == '"' && !is_escaped) is_in_string = !is_in_string;
    is_escaped = byte == '\\' && !is_escaped;
    if (!is_in_string && (byte == ',' || byte == ':')) text += ' ';
  }
  return text;
}

}  // namespace lapidary
