#pragma once

#include <optional>
#include <string>

#include "train/cli/parser.h"
#include "train/data/task_data.h"
#include "util/dtype.h"

namespace lapidary {

struct GenerationOptions;
struct ModelSource;
struct RunFacts;

void AddKvDTypeOption(Parser& parser, std::optional<DType>& kv_dtype);
void AddGenerationOptions(Parser& parser, GenerationOptions& options,
                          const std::string& max_tokens_help);
// Says whether it samples, and names what generation_config.json asks for in vain.
void LogSampling(const GenerationOptions& options, const ModelSource& source);

void AddSystemOption(Parser& parser, std::optional<std::string>& system);
// That option's value, or else the system message of the run's chats. Empty for none.
std::string ChooseSystemPrompt(const std::optional<std::string>& system, const RunFacts& run);

// All but its data. `prefix` starts the names that could be mistaken for training's.
void AddTaskOptions(Parser& parser, TaskOptions& options, const std::string& prefix);

}  // namespace lapidary
