#include "train/guides/reply_scores.h"

#include <algorithm>
#include <array>
#include <utility>

#include "backprop/objectives/reply_loss.h"
#include "train/guides/frozen_model.h"
#include "util/error.h"
#include "util/job.h"

namespace lapidary {

ReplyScores::ReplyScores(Backend& backend, DType dtype, const ModelSource& source,
                         const Dataset& data)
    : group_size_(data.group_size()) {
  constexpr int64_t kGroupsAtOnce = 64;
  FrozenModel model(backend, dtype, source, data.longest(), 1);
  for (int64_t first = 0; first < data.size(); first += kGroupsAtOnce) {
    ThrowIfStopped();
    std::vector<Example> examples;
    for (int64_t index = first; index < std::min(first + kGroupsAtOnce, data.size()); ++index)
      std::ranges::move(data.GroupAt(index), std::back_inserter(examples));
    model.Attach(dtype, examples);
    for (const Example& example : examples) {
      const Score score = {.nats = -FrozenLogProbability(example.guidance),
                           .tokens = CountScored(example)};
      Require(std::isfinite(score.nats),
              "the model's loss is not finite: its weights are damaged or its training diverged");
      replies_.push_back({.score = score, .is_chosen = example.guidance.merit > 0});
    }
  }
}

Score ReplyScores::ScoreChosen() const {
  Score total;
  for (const auto& [score, is_chosen] : replies_) {
    if (is_chosen) total += score;
  }
  return total;
}

Accuracy ReplyScores::RankByLikelihood() const {
  Accuracy accuracy;
  for (size_t chosen = 0; group_size_ == 2 && chosen < replies_.size(); chosen += 2)
    accuracy.Add(replies_[chosen].score.loss() < replies_[chosen + 1].score.loss());
  return accuracy;
}

ReplyScores::Rewarded ReplyScores::RankByReward(const ReplyScores& reference, double beta) const {
  Rewarded rewarded;
  std::array<Score, 2>
      sides;  // The gains of rejected replies and of chosen ones, and their number.
  double lead = 0;
  for (int64_t index = 0; index < std::ssize(replies_); ++index) {
    const auto& [score, is_chosen] = replies_[index];
    const double gain = reference.replies_.at(index).score.nats - score.nats;
    sides[is_chosen ? 1 : 0] += {.nats = gain, .tokens = 1};
    lead += is_chosen ? gain : -gain;
    if ((index + 1) % group_size_ == 0) rewarded.accuracy.Add(std::exchange(lead, 0) > 0);
  }
  rewarded.margin = beta * (sides[1].loss() - sides[0].loss());
  return rewarded;
}

}  // namespace lapidary
