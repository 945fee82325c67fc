#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lapidary::jinja {

struct Token {
  enum class Kind : uint8_t {
    kData,    // Text between tags.
    kWord,    // A name.
    kSymbol,  // An operator, a bracket, or the start or end of a tag.
    kString,  // With its escapes resolved.
    kNumber,
    kEnd,
  };

  Kind kind;
  std::string text;
  int line;
};

// Splits valid UTF-8 as Jinja does with trim_blocks and lstrip_blocks. The last token is kEnd.
// If this throws, `line` is where.
std::vector<Token> Lex(std::string_view source, int& line);

}  // namespace lapidary::jinja
