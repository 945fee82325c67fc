#pragma once

#include <optional>
#include <string_view>

#include "evals/constraints/grammar.h"

// The rules for JSON's numbers, and for what stands between a string's quotes.
namespace lapidary {

// A long double holds every 64-bit integer.
struct NumberBound {
  long double value;
  bool is_exclusive;
};

// The digits are limited, so that every reader can hold the number and no reply drowns in zeros.
RuleId NumberRule(Grammar& grammar, bool is_integer, std::optional<NumberBound> min,
                  std::optional<NumberBound> max);

// One character of valid UTF-8, in a string that ends at `end`. If that is a double quote, it may
// be one of JSON's escapes, and if a single one, one of Python's usual ones.
RuleId CharacterRule(Grammar& grammar, char32_t end);

// These two match one character or a few, so their repeats cannot hold a string to a greatest
// length.

// In a string that ends at `tag`, such as </parameter>, and may hold any other.
RuleId TextBeforeTagRule(Grammar& grammar, const Symbols& tag);
// In a string between single quotes that has no escapes. An apostrophe must lead to a word.
RuleId UnescapedTextRule(Grammar& grammar);

// For "date", "time", "date-time" and "uuid". Nothing for any other format.
std::optional<RuleId> FormatRule(Grammar& grammar, std::string_view format);

}  // namespace lapidary
