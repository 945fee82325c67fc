#pragma once

#include <filesystem>

#include "backprop/config.h"
#include "backprop/formats/settings.h"

// What writing a config needs of reading one.
namespace lapidary {

ModelConfig ParseHfConfig(const Settings& file);

// The folder's generation_config.json; empty if there is none.
Settings ReadGenerationSettings(const std::filesystem::path& folder);

}  // namespace lapidary
