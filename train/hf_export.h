#pragma once

#include "train/checked_export.h"

namespace lapidary {

// Writes the model, with its adapter merged in, as a folder that transformers loads without PEFT,
// and checks it. `out` must be new or empty.
ExportReport ExportForTransformers(Backend& backend, ThreadPool& pool, const ModelSource& source,
                                   const ExportOptions& options);

}  // namespace lapidary
