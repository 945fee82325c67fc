#pragma once

#include "train/cli/parser.h"
#include "train/data/corpus.h"

namespace lapidary {

// --data, which is required, and the options that say how to read it.
void AddDataOptions(Parser& parser, DataOptions& options);
// Those that only a run has, such as --val-data.
void AddValidationOptions(Parser& parser, DataOptions& options);

}  // namespace lapidary
