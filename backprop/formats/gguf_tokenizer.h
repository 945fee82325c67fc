#pragma once

#include <cstdint>
#include <string_view>

#include "util/io/gguf.h"
#include "util/tokenizer/tokenizer_json.h"

namespace lapidary {

// The tokenizer that gives llama.cpp's ids for this file.
TokenizerDefinition ReadGgufTokenizer(const GgufFile& file);

// The token that has a role such as "bos" or "padding", or -1.
int32_t ReadGgufTokenId(const GgufFile& file, std::string_view role, const Vocabulary& vocabulary);

}  // namespace lapidary
