#pragma once

#include <filesystem>

#include "util/tokenizer/tokenizer.h"

namespace lapidary {

TokenizerFiles ReadTokenizerFiles(const std::filesystem::path& folder);
// Those that are empty are removed.
void WriteTokenizerFiles(const TokenizerFiles& files, const std::filesystem::path& folder);

}  // namespace lapidary
