#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "util/io/json.h"

namespace lapidary {

// An object for each run: its "run", the "steps" done, the "model_step" of its model and that
// step's "val_loss" and "task_accuracy", and the "options" in which the runs differ.
Json CompareRuns(const std::vector<std::filesystem::path>& folders);

}  // namespace lapidary
