#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "evals/choice_task.h"
#include "evals/match_task.h"
#include "train/data/task_options.h"

namespace lapidary {

// A task's questions, as text.
class TaskData {
 public:
  explicit TaskData(const TaskOptions& options);

  // Whether the first record in the files has choices.
  static bool HasChoices(const TaskOptions& options);
  // Those that it would read, with their files of labels.
  static std::vector<DataFile> Files(const TaskOptions& options);

  // Only TaskKind::kMatch asks for the chat format. `generation` is greedy, and either kind of task
  // obeys its should_stop.
  Task For(const Tokenizer& tokenizer, const std::function<ChatFormat()>& format,
           const GenerationSettings& generation, int64_t length) const;

 private:
  TaskOptions options_;
  std::vector<ChoiceQuestion> choices_;
  std::vector<MatchQuestion> matches_;
  std::optional<Regex> pattern_;
};

}  // namespace lapidary
