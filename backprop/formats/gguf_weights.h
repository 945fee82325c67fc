#pragma once

#include <filesystem>
#include <span>

#include "backprop/formats/gguf_config.h"
#include "backprop/formats/stored_tensors.h"
#include "backprop/weights/mapped_table.h"
#include "backprop/weights/parameter.h"
#include "backprop/weights/rounding.h"

namespace lapidary {

// Vectors and filters stay fp32, and rows that are not whole blocks become fp16. Under q4_0 the
// embedding and the head, which suffer most, get q8_0. A query scalar that llama.cpp lacks becomes
// a factor on the last weight that the queries pass.
Rounding GgufRounding(const GgufConfig& config, const Parameter& parameter);

// Writes the whole file from fp32 parameters, atomically and a band at a time. A mapped
// per-layer table goes in with them.
void SaveGguf(Context& context, const GgufConfig& config, std::span<const Parameter> parameters,
              const std::filesystem::path& path, const MappedTable& per_layer_table = {});

// Adds the text model's tensors under transformers' names, for a model with this config. One that
// llama.cpp does not read is an error, as it is there.
void AddGgufTensors(const ModelConfig& config, const std::filesystem::path& path,
                    StoredTensors& stored);

}  // namespace lapidary
