#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "util/io/gguf.h"
#include "util/tokenizer/tokenizer_json.h"

namespace lapidary {

// The tokenizer of the file's model, whose embedding has so many rows.
TokenizerDefinition ReadGgufTokenizer(const GgufFile& file, int64_t rows);

// Those that the file states, and those that llama.cpp knows by their spelling.
std::vector<int32_t> ReadGgufStopIds(const GgufFile& file, const Vocabulary& vocabulary);

// The token that has a role such as "bos" or "padding", or -1.
int32_t ReadGgufTokenId(const GgufFile& file, std::string_view role, const Vocabulary& vocabulary);

}  // namespace lapidary
