#pragma once

#include <cstdint>
#include <string_view>

#include "util/tokenizer/traced_text.h"

// Unicode's normalization form C as `tokenizers` computes it, which is with Unicode 9's tables.
namespace lapidary {

// Normalizes `text`, the editor's source, in time O(n log n). Invalid bytes stay as they are.
void ComposeNfc(std::string_view text, TextEditor& editor);

// Whether the character is normal on its own, and never combines with what comes before it.
bool IsStableInNfc(int32_t code_point);

}  // namespace lapidary
