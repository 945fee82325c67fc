#pragma once

#include "train/export/checked_export.h"

namespace lapidary {

// Writes the model, with its adapter merged in, as a folder that transformers loads without PEFT,
// and checks it. `out` must be new or empty.
ExportReport ExportForTransformers(Backend& backend, ThreadPool& pool, const ModelSource& trained,
                                   const ExportOptions& options);

// Writes the adapter as it is stored, with its tokenizer and settings, as a folder that PEFT loads.
// Nothing else of its run goes along.
void ExportAdapter(const ModelSource& source, const std::filesystem::path& out);

}  // namespace lapidary
