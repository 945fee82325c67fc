#pragma once

#include <string>
#include <vector>

#include "train/api/lapidary.h"
#include "train/cli/console.h"

namespace lapidary {

struct Invocation {
  Console& console;
  bool wants_json = false;
  std::vector<std::string> words;  // The command and its arguments.
};

// Each runs its job, prints the result, and returns the exit status.
int RunCommand(TrainOptions options, const Invocation& invocation);
int RunCommand(FinetuneOptions options, const Invocation& invocation);
int RunCommand(EvaluateOptions options, const Invocation& invocation);
int RunCommand(GenerateOptions options, const Invocation& invocation);
int RunCommand(PredictOptions options, const Invocation& invocation);
int RunCommand(InspectOptions options, const Invocation& invocation);
int RunCommand(ChatOptions options, const Invocation& invocation);
int RunCommand(ExportOptions options, const Invocation& invocation);
int RunCommand(TrimOptions options, const Invocation& invocation);
int RunCommand(CompareOptions options, const Invocation& invocation);
int RunCommand(GradCheckOptions options, const Invocation& invocation);
int RunCommand(BenchOptions options, const Invocation& invocation);

}  // namespace lapidary
