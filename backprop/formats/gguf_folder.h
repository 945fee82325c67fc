#pragma once

#include <filesystem>

namespace lapidary {

// Fills an empty folder with the config, the tokenizer and the chat template of a GGUF file, as
// transformers would have them, and with a link to the file for its weights.
void DescribeGgufInFolder(const std::filesystem::path& path, const std::filesystem::path& folder);

// Whether it is a GGUF file whose weights are in blocks.
bool IsQuantizedGguf(const std::filesystem::path& path);

}  // namespace lapidary
