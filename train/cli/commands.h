#pragma once

#include <span>
#include <string>

#include "train/cli/parser.h"

// Each declares its options on `parser`, parses, runs, and returns the exit status.
namespace lapidary {

using Arguments = std::span<const std::string>;

int TrainCommand(Parser& parser, Arguments arguments);
int FinetuneCommand(Parser& parser, Arguments arguments);
int ChatCommand(Parser& parser, Arguments arguments);
int ExportCommand(Parser& parser, Arguments arguments);
int EvalCommand(Parser& parser, Arguments arguments);
int GenerateCommand(Parser& parser, Arguments arguments);
int InspectCommand(Parser& parser, Arguments arguments);
int CompareCommand(Parser& parser, Arguments arguments);
int GradcheckCommand(Parser& parser, Arguments arguments);
int BenchCommand(Parser& parser, Arguments arguments);

}  // namespace lapidary
