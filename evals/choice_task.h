#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "evals/task.h"
#include "util/text/tokenizer.h"

namespace lapidary {

struct ChoiceQuestion {
  std::string prompt;
  std::vector<std::string> choices;
  int64_t label = 0;
  std::string source;  // For messages.
};

// Picks the choice that is likeliest to follow the prompt and a space, as lm-evaluation-harness
// does. What a question's choices start with, the prompt at least, is computed once.
Task MakeChoiceTask(const std::vector<ChoiceQuestion>& questions, const Tokenizer& tokenizer,
                    const TaskLimits& limits);

}  // namespace lapidary
