#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "evals/tasks/match_task.h"
#include "train/data/dataset.h"
#include "train/option_groups.h"

namespace lapidary {

// The names of the built-in rewards that the options come to. Throws for any that is not one.
std::vector<std::string> ChooseRewards(const ObjectiveOptions& options);

// Says what the replies to a corpus's prompts are worth.
class Rewards {
 public:
  // Reads every prompt's record, and throws if the rewards cannot judge one. The corpus must
  // outlive this.
  Rewards(const ObjectiveOptions& options, const std::optional<std::string>& pattern,
          const Corpus& corpus, Tokenizer tokenizer, ChatFormat format,
          std::span<const Dataset* const> splits);

  const std::vector<std::string>& names() const { return names_; }
  // Of the answers, if replies are matched with them.
  std::optional<AnswerKind> kind() const;
  // Enough for a reply that can earn them.
  int64_t DefaultReplyTokens() const;

  // An object for each reply, with the "reward", and its unweighted "parts" in the order of
  // names(). A match adds its "prediction". Nothing if a caller's function has thrown, which stops
  // the job.
  std::optional<std::vector<Json>> Judge(const Document& prompt,
                                         std::span<const Completion> replies) const;

 private:
  bool Uses(std::string_view name) const;
  // With the first reply of the record as its only turn.
  MatchQuestion QuestionOf(const Document& prompt) const;
  ReplyJudge JudgeOf(const std::vector<MatchQuestion>& questions) const;
  void StudyAnswers(std::span<const Dataset* const> splits);

  const Corpus& corpus_;
  Tokenizer tokenizer_;
  ChatFormat format_;
  std::vector<Reward> functions_;
  std::vector<std::string> names_;  // The built-in ones, and then the functions'.
  MatchRules rules_;
  int64_t answer_tokens_ = 0;
};

}  // namespace lapidary
