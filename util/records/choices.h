#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "util/io/json.h"

namespace lapidary {

// The choices of a question that lists them under letters, as MMLU's are asked.
struct LetteredChoices {
  // From a list of 2 to 26 texts, which may be spelled in a string, or from ARC's lists of "text"
  // and "label". Nothing for any other value.
  static std::optional<LetteredChoices> Read(const OrderedJson& value);

  static std::string Letter(int64_t index) { return {static_cast<char>('A' + index)}; }
  // The question, a line for each choice, and "Answer:", as lm-evaluation-harness has them.
  std::string After(std::string_view question) const;
  // The choice that an answer names by its letter, its number from 0, or its text.
  std::optional<int64_t> Find(const OrderedJson& answer) const;

  std::vector<std::string> texts;
  std::vector<std::string> labels;  // The record's own names for them, if it has any.
  bool is_in_table = false;         // There a number is a string, like any other cell.
};

// The choice that this text counts to from 0, if it is such a number.
std::optional<int64_t> ReadChoiceNumber(std::string_view text, int64_t choices);
// The first of the names that equals the text, but for the spaces around it.
std::optional<int64_t> FindChoiceName(std::string_view text, const std::vector<std::string>& names);

}  // namespace lapidary
