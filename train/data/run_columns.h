#pragma once

#include <filesystem>
#include <vector>

#include "evals/run_facts.h"
#include "train/data/corpus.h"
#include "train/data/data_format.h"

namespace lapidary {

// The columns to read from these files: those that `reading` names, or else those that the run was
// told, if the files have them. Other data is recognised by its own names.
ColumnOptions ColumnsAsTrained(const RunFacts& run, const std::vector<std::filesystem::path>& paths,
                               const ReadingOptions& reading);
DataOptions WithColumnsAsTrained(const RunFacts& run, DataOptions options);

}  // namespace lapidary
