#pragma once

#include <optional>
#include <string>

#include "train/cli/parser.h"
#include "train/data/task_options.h"
#include "util/dtype.h"

namespace lapidary {

struct GenerationOptions;

void AddKvDTypeOption(Parser& parser, std::optional<DType>& kv_dtype);
void AddGenerationOptions(Parser& parser, GenerationOptions& options,
                          const std::string& max_tokens_help);
// All but its data. `prefix` starts the names that could be mistaken for training's.
void AddTaskOptions(Parser& parser, TaskOptions& options, const std::string& prefix);

}  // namespace lapidary
