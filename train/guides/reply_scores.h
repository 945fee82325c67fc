#pragma once

#include <optional>
#include <vector>

#include "evals/model_source.h"
#include "evals/tasks/perplexity.h"
#include "evals/tasks/task_figures.h"
#include "train/data/dataset.h"

namespace lapidary {

// What a finished model makes of each reply in a data set of pairs or judged replies.
class ReplyScores {
 public:
  ReplyScores(Backend& backend, DType dtype, const ModelSource& source, const Dataset& data);

  int64_t judgements() const { return std::ssize(replies_) / group_size_; }
  // Of the chosen or good ones.
  Score ScoreChosen() const;
  // Of pairs: how often the chosen reply has the higher mean log-probability.
  Accuracy RankByLikelihood() const;

  struct Rewarded {
    // How often the chosen reply gains more than the rejected one, or a lone reply's gain has the
    // sign of its verdict.
    Accuracy accuracy;
    double margin = 0;  // The chosen replies' mean reward, less that of the rejected ones.
  };
  // `reference` has scored the same data.
  Rewarded RankByReward(const ReplyScores& reference, double beta) const;

 private:
  struct Reply {
    Score score;
    bool is_chosen = false;
  };

  int64_t group_size_;
  std::vector<Reply> replies_;
};

}  // namespace lapidary
