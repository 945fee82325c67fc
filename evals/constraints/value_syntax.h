#pragma once

#include <vector>

#include "evals/constraints/grammar.h"

namespace lapidary {

// In a syntax: a place where there may be a space, or a line break and an indent.
inline constexpr char32_t kGap = 0xFFFF'FFFF;

// How values are written: as JSON, or as a chat template writes a call's arguments.
struct ValueSyntax {
  // open KEY middle VALUE between KEY middle VALUE close. A list has no keys and no middle.
  struct Punctuation {
    Symbols open;
    Symbols middle;
    Symbols between;
    Symbols close;
    Symbols empty;
    size_t inner = 0;  // Which of the syntaxes the values have.
  };

  Punctuation object;
  Punctuation list;
  bool sorts_keys = false;
  bool sort_ignores_case = false;  // As Jinja's dictsort does.
  Symbols open_quote;
  Symbols close_quote;
  // A string that ends at a double quote has JSON's escapes, and at a single one Python's. Any
  // other just lacks this symbol.
  char32_t string_end = '"';
  // Where one of these applies, a string of unlimited length may have that symbol all the same.
  Symbols closing_tag;         // Which starts with it.
  bool lacks_escapes = false;  // Though it is a single quote.
  Symbols yes;
  Symbols no;
  Symbols null;
};

// The first is for the outermost value, and leads to those for the values in it.
using Syntaxes = std::vector<ValueSyntax>;

}  // namespace lapidary
