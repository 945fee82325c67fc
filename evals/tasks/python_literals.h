#pragma once

#include <optional>
#include <string_view>

#include "util/io/json.h"

namespace lapidary {

// Each of these skips leading whitespace, and moves `text` past what it reads. Where that is not
// there, `text` stays as it was.

bool TakeMark(std::string_view& text, std::string_view mark);

// A value as Python or JSON writes it, or in a mixture of the two, as chat templates do.
std::optional<Json> TakeLiteral(std::string_view& text);

}  // namespace lapidary
