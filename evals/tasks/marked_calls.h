#pragma once

#include <cstdint>
#include <span>

#include "util/chat/call_marks.h"
#include "util/io/json.h"
#include "util/tokenizer/tokenizer.h"

namespace lapidary {

// A list with the "name" and "arguments" of each call that the tokens make with these marks. The
// arguments of a call that is malformed or never closed are a string: all of its text.
Json ReadMarkedCalls(std::span<const int32_t> ids, const Tokenizer& tokenizer,
                     const CallMarks& marks);

}  // namespace lapidary
