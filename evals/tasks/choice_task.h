#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "evals/tasks/task.h"
#include "util/chat/chat.h"
#include "util/chat/chat_format.h"
#include "util/tokenizer/tokenizer.h"

namespace lapidary {

struct ChoiceQuestion {
  std::string prompt;
  std::vector<std::string> choices;
  int64_t label = 0;
  std::string source;        // For messages.
  std::optional<Chat> chat;  // The prompt as training would read it. A benchmark's has none.
};

// Picks the choice that is likeliest to follow the prompt and a space, as lm-evaluation-harness
// does. What a question's choices start with, the prompt at least, is computed once. With a
// `format`, the choices of a question that has a chat are instead whole replies to that.
Task MakeChoiceTask(const std::vector<ChoiceQuestion>& questions, const Tokenizer& tokenizer,
                    const TaskLimits& limits, const std::optional<ChatFormat>& format = {});

}  // namespace lapidary
