#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "evals/tasks/choice_task.h"
#include "evals/tasks/match_task.h"
#include "train/data/corpus.h"
#include "train/option_groups.h"

namespace lapidary {

// What a job, rather than its user, decides about its task.
struct TaskUse {
  uint64_t seed = 0;  // Draws the sample of the questions, if they have a limit.
  ReadingOptions reading;
  Purpose purpose = Purpose::kTest;
  bool parse_special = false;
  std::string system_prompt;  // For the chats that have none.
  bool is_quiet = false;      // The files have been read before, and what they hold was said then.
};

// A task's questions, as text.
class TaskData {
 public:
  explicit TaskData(const TaskOptions& options, const TaskUse& use = {});

  // Of the corpus's validation chats, if the options ask for a task, or the answers are labels,
  // JSON or calls of tools.
  static std::optional<TaskData> OfHeldOut(const Corpus& corpus, const TaskOptions& options,
                                           const TaskUse& use);

  // Whether the first record in the files has choices.
  static bool HasChoices(const TaskOptions& options, const TaskUse& use = {});
  // Those that it would read, with their files of labels.
  static std::vector<DataFile> Files(const TaskOptions& options, const TaskUse& use = {});

  // Of each question's record among those of all the files, from 0.
  const std::vector<int64_t>& indices() const { return indices_; }
  // That of all the files' questions, though only a sample may be asked.
  AnswerKind kind() const { return kind_; }
  // Of all that decides its figures, beside the model.
  uint64_t Fingerprint() const;

  // Keeps just a few matches, with short replies, for people to read.
  void KeepFewToShow();

  // Matches use the chat format, and so do general records with choices if `is_chat_model`.
  // `generation` is greedy, and either kind of task obeys its should_stop.
  Task For(const Tokenizer& tokenizer, const std::function<ChatFormat()>& format,
           const GenerationSettings& generation, int64_t length, bool is_chat_model = false) const;

 private:
  TaskData() = default;

  // Each returns the number of records in the file, whose first has the index `first`.
  int64_t ReadChoices(const DataFile& file, int64_t first, BadItems& bad);
  int64_t ReadMatches(const DataFile& file, int64_t first, BadItems& bad);
  // Finds what is compared.
  void SettleMatches();
  void KeepSample(int64_t size);

  TaskOptions options_;
  TaskUse use_;
  std::vector<ChoiceQuestion> choices_;
  std::vector<MatchQuestion> matches_;
  std::vector<int64_t> indices_;
  std::optional<Regex> pattern_;
  AnswerKind kind_ = AnswerKind::kChoice;
};

}  // namespace lapidary
