#pragma once

#include <vector>

#include "backprop/config.h"
#include "backprop/formats/settings.h"

// The part of config.json that can differ by layer: sizes, windows and RoPE.
namespace lapidary {

// Reads entry `index` of layer_types, which must be global attention or `other_type`.
bool IsListedAsGlobal(const Settings& settings, int64_t index, const char* other_type);

// `settings` are those that HfClass::Complete gives.
std::vector<LayerConfig> ReadHfLayers(const Settings& settings, Family family);

// The keys of every family; HfClass::Complete picks one family's.
Json HfLayersToJson(const ModelConfig& config);

}  // namespace lapidary
