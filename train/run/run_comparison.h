#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "util/io/json.h"

namespace lapidary {

// An object for each run: its "run", the "steps" done, the "model_step" of its model and that
// step's "val_loss" and task's figures, and the "options" in which the runs differ.
Json CompareRuns(const std::vector<std::filesystem::path>& folders);

// Those objects as rows of cells, with a column of headings and one for each run.
std::vector<std::vector<std::string>> TabulateRuns(const Json& runs);

// Writes a page with that table, and charts of the runs' validation losses and tasks' figures.
void DrawRuns(const Json& runs, const std::filesystem::path& page);

}  // namespace lapidary
