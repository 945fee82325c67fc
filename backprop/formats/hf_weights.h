#pragma once

#include <filesystem>
#include <span>

#include "backprop/config.h"
#include "backprop/formats/hf_names.h"
#include "backprop/parameter.h"
#include "ops/context.h"

namespace lapidary {

inline constexpr const char* kWeightsFile = "model.safetensors";

// Fills each parameter's value from the folder's model.safetensors, or else from the shards that
// its index lists. A tensor that is missing, misshapen or left over is an error, except that the
// vision half of a multimodal model is skipped.
void LoadHfWeights(Context& context, const ModelConfig& config,
                   std::span<const Parameter> parameters, const std::filesystem::path& folder);

// Writes folder/model.safetensors atomically, one tensor in memory at a time.
void SaveHfWeights(Context& context, const ModelConfig& config,
                   std::span<const Parameter> parameters, DType dtype,
                   const std::filesystem::path& folder);

}  // namespace lapidary
