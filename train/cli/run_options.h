#pragma once

#include "train/cli/shared_options.h"
#include "train/run/finetune.h"

// What the commands that train have in common.
namespace lapidary {

// The data, the hyperparameters, the output and memory.
void AddRunOptions(Parser& parser, RunOptions& options);
void AddOptimizerOptions(Parser& parser, HyperparameterOptions& hyperparameters);
void AddLoraOptions(Parser& parser, LoraOptions& options);

// After parsing. From the first step on, a stop signal then makes the run save and return.
void CompleteRunOptions(const SharedOptions& shared, const std::string& command,
                        std::span<const std::string> arguments, RunOptions& options);

// Logs how the run ended, and with --json prints a summary. Returns the exit status.
int ReportRun(const RunResult& result, const RunOptions& options, const SharedOptions& shared,
              ProcessGroup& ranks, double seconds);

}  // namespace lapidary
