#pragma once

#include "backprop/config.h"
#include "backprop/formats/settings.h"

// The keys of config.json that only Gemma 4 has.
namespace lapidary {

// Adds what they say to a config that was read from the keys of every family.
ModelConfig WithGemma4Settings(ModelConfig config, const Settings& settings);

// `local` and `global` are the first layers of their types. The global layers' sizes go under the
// keys that every version of transformers reads, and not under per_layer_config.
Json Gemma4ToJson(const ModelConfig& config, const LayerConfig& local, const LayerConfig& global);

}  // namespace lapidary
