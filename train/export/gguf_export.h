#pragma once

#include "train/export/checked_export.h"

namespace lapidary {

// Writes the model, with its adapter merged in, as one new file for llama.cpp, and checks it. What
// llama.cpp cannot compute is refused before anything is written.
ExportReport ExportGguf(Backend& backend, ThreadPool& pool, const ModelSource& trained,
                        const ExportOptions& options);

// Where that puts the Modelfile for Ollama.
std::filesystem::path ModelfilePath(const std::filesystem::path& gguf);

}  // namespace lapidary
