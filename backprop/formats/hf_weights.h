#pragma once

#include <filesystem>
#include <span>

#include "backprop/config.h"
#include "backprop/formats/hf_names.h"
#include "backprop/formats/stored_tensors.h"
#include "backprop/weights/parameter.h"
#include "ops/context.h"

namespace lapidary {

inline constexpr const char* kWeightsFile = "model.safetensors";

// The folder's model.safetensors, or else the shards that its index lists, without the vision half
// of a multimodal model.
StoredTensors OpenHfWeights(const ModelConfig& config, const std::filesystem::path& folder);

// Fills each parameter's value from those. A tensor that is missing, misshapen or left over is an
// error. `config` is the folder's own, but the parameters may be those of a model with another
// vocab_size: then the tables are cut short, or go on with zeros.
void LoadHfWeights(Context& context, const ModelConfig& config,
                   std::span<const Parameter> parameters, const std::filesystem::path& folder);

// Writes folder/model.safetensors atomically, one tensor in memory at a time.
void SaveHfWeights(Context& context, const ModelConfig& config,
                   std::span<const Parameter> parameters, DType dtype,
                   const std::filesystem::path& folder);

}  // namespace lapidary
