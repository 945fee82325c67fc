#pragma once

#include <string>

#include "train/api/results.h"

namespace lapidary {

// What `eval` prints for people: a line for each figure, then a task's tables and examples.
std::string SummarizeEvaluation(const EvaluateResult& result);

}  // namespace lapidary
