#pragma once

#include "backprop/formats/gguf_config.h"

// The keys of a GGUF file that only Qwen3.5 and LFM2 have.
namespace lapidary {

// Sets them, after those of every family. Throws if llama.cpp cannot compute as the model does.
void DescribeMixers(GgufConfig& gguf);

// Adds what they say to a config that was read from the keys of every family.
ModelConfig WithGgufMixers(ModelConfig config, const GgufKeys& keys);

}  // namespace lapidary
