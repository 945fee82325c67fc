#pragma once

#include "backprop/config.h"
#include "backprop/formats/settings.h"

// The keys of config.json that only Qwen3.5 and LFM2 have, whose blocks mostly lack attention.
namespace lapidary {

inline bool IsHybrid(Family family) { return family == Family::kQwen35 || family == Family::kLfm2; }

// Adds what they say to a config that was read from the keys of every family.
ModelConfig WithHybridSettings(ModelConfig config, const Settings& settings);

// `rope_scaling` is what every family writes under that key.
Json HybridToJson(const ModelConfig& config, Json rope_scaling);

}  // namespace lapidary
