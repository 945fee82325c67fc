#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>
#include "evals/tasks/choice_task.h"
#include "evals/tasks/match_task.h"
#include "train/data/data_files.h"

namespace lapidary {

enum class TaskKind : uint8_t { kChoice, kMatch };

struct TaskOptions {
  std::optional<TaskKind> kind;  // By default, choice if the first record has choices.
  std::vector<std::filesystem::path> data;
  std::optional<std::filesystem::path> labels;
  std::optional<std::string> pattern;
  std::optional<int64_t> limit;  // The size of a sample of the questions, drawn by `seed`.
  uint64_t seed = 0;
  std::optional<int64_t> max_tokens;
  int64_t batch_size = 0;
  ReadingOptions reading;
  Purpose purpose = Purpose::kTest;
  bool parse_special = false;
  std::string system_prompt;  // For the chats that have none.
};

// A task's questions, as text.
class TaskData {
 public:
  explicit TaskData(const TaskOptions& options);

  // Whether the first record in the files has choices.
  static bool HasChoices(const TaskOptions& options);
  // Those that it would read, with their files of labels.
  static std::vector<DataFile> Files(const TaskOptions& options);

  // Of each question's record among those of all the files, from 0.
  const std::vector<int64_t>& indices() const { return indices_; }

  // Matches use the chat format, and so do general records with choices if `is_chat_model`.
  // `generation` is greedy, and either kind of task obeys its should_stop.
  Task For(const Tokenizer& tokenizer, const std::function<ChatFormat()>& format,
           const GenerationSettings& generation, int64_t length, bool is_chat_model = false) const;

 private:
  // Each returns the number of records in the file, whose first has the index `first`.
  int64_t ReadChoices(const DataFile& file, int64_t first, BadItems& bad);
  int64_t ReadMatches(const DataFile& file, int64_t first, BadItems& bad);
  void KeepSample(int64_t size);

  TaskOptions options_;
  std::vector<ChoiceQuestion> choices_;
  std::vector<MatchQuestion> matches_;
  std::vector<int64_t> indices_;
  std::optional<Regex> pattern_;
};

}  // namespace lapidary
