#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "train/option_groups.h"
#include "util/example.h"
#include "util/tokenizer/tokenizer.h"

namespace lapidary {

// The example's text, or its ids if `tokenizer` is null, safe to write to a terminal. Scored tokens
// are marked, and control tokens are in angle quotes. Text that could pass for a mark is escaped.
std::string ShowExample(const Example& example, const Tokenizer* tokenizer, Marking marking);

// The text on one line, escaped in the same way.
std::string ShowText(std::string_view text);

// One line that explains the marks.
std::string Legend(Marking marking);

}  // namespace lapidary
