#pragma once

#include <filesystem>

#include "evals/model_source.h"

namespace lapidary {

// Writes the model, with its adapter merged in, as a folder that transformers loads without PEFT.
// The merge is in fp32, and is rounded once, to `dtype`. `out` must be new or empty.
void ExportForTransformers(Backend& backend, const ModelSource& source, DType dtype,
                           const std::filesystem::path& out);

}  // namespace lapidary
