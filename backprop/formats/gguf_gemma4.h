#pragma once

#include <vector>

#include "backprop/formats/gguf_config.h"

// The keys of llama.cpp's gemma4, whose local and global layers differ in more than their windows.
namespace lapidary {

// Throws if llama.cpp cannot compute as those layers do.
void DescribeGemma4Layers(GgufConfig& gguf);

std::vector<LayerConfig> ReadGemma4Layers(const GgufKeys& keys);

}  // namespace lapidary
