#pragma once

#include <filesystem>
#include <span>

#include "backprop/config.h"
#include "backprop/formats/hf_names.h"
#include "backprop/formats/stored_tensors.h"
#include "backprop/weights/mapped_table.h"
#include "backprop/weights/parameter.h"
#include "ops/context.h"

namespace lapidary {

inline constexpr const char* kWeightsFile = "model.safetensors";
// A link by which a folder stands for a GGUF file. No file that users make has its extension.
inline constexpr const char* kGgufLink = "model.gguf-link";

// The folder's model.safetensors, or else the shards that its index lists, without the towers of
// a multimodal model or any dead tensors. Here and below, a folder may also be a GGUF file.
StoredTensors OpenHfWeights(const ModelConfig& config, const std::filesystem::path& folder);

// Fills each parameter's value from those. A tensor that is missing, misshapen or left over is an
// error. `config` is the folder's own, but the parameters may be those of a model with another
// vocab_size: then the tables are cut short, or go on with zeros.
void LoadHfWeights(Context& context, const ModelConfig& config,
                   std::span<const Parameter> parameters, const std::filesystem::path& folder);

// Absent if the model has no per-layer embedding.
MappedTable MapPerLayerEmbedding(const ModelConfig& config, const std::filesystem::path& folder);

// Whether a model with this config, made from the one in `base_folder`, is saved with that one's
// towers and under its names. Only the language models of Gemma 4 and Qwen3.5 are.
bool KeepsTowers(const ModelConfig& config, const std::filesystem::path& base_folder);

// Writes folder/model.safetensors atomically. From a `base_folder` it carries over any towers that
// are kept, any dead tensors, and the per-layer embedding if the parameters lack it.
void SaveHfWeights(Context& context, const ModelConfig& config,
                   std::span<const Parameter> parameters, DType dtype,
                   const std::filesystem::path& folder,
                   const std::filesystem::path& base_folder = {});

}  // namespace lapidary
