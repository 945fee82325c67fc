#pragma once

#include <string>
#include <utility>
#include <vector>

#include "train/memory_plan.h"
#include "train/run/trainer.h"

namespace lapidary {

// A heading and a line for each of a run's data, model, hyperparameters, device and memory.
std::vector<std::pair<std::string, std::string>> DescribeChoices(
    const Backend& backend, const MemoryPlan& plan, const Hyperparameters& hyperparameters,
    const TrainingData& data);

}  // namespace lapidary
