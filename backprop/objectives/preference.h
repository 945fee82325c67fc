#pragma once

#include <optional>

#include "backprop/objectives/objective_kind.h"
#include "backprop/objectives/reply_loss.h"

namespace lapidary {

// For a reply of n scored tokens, let S be the sum of their log-probabilities, m = S / n, and
// D = S - the reference's S. A pair is a chosen reply c and then a rejected one r.
//   DPO     -log sigmoid(beta (D_c - D_r))
//   SimPO   -log sigmoid(beta (m_c - m_r) - margin)
//   ORPO    -beta log sigmoid(o_c - o_r) - merit_c S_c, where o = m - log(1 - e^m)
//   KTO     |merit| sigmoid(-sign(merit) beta (D - baseline)), for each reply alone
// A step's loss is the mean over its pairs or replies. A reply's reward is beta D, or beta m where
// there is no reference.
class PreferenceLoss final : public ReplyLoss {
 public:
  // What is not given has the value that its authors advise.
  explicit PreferenceLoss(ObjectiveKind kind, std::optional<double> beta = {},
                          std::optional<double> margin = {});

  ObjectiveKind kind() const { return kind_; }
  double beta() const { return beta_; }
  // Sets what depends on all of a step's examples. ORPO's merits make its second term the usual
  // loss: the mean over all the chosen replies' tokens.
  void Balance(std::span<Example> examples) const;

  int64_t group_size() const override { return kind_ == ObjectiveKind::kKto ? 1 : 2; }
  RowShape frozen_row() const override { return {.cols = has_reference() ? 1 : 0}; }
  int64_t tallies() const override;
  WatchedFigures Watch(std::span<const double> sums) const override;
  double Normalizer(std::span<const Example> examples) const override {
    return static_cast<double>(examples.size()) / static_cast<double>(group_size());
  }

 private:
  bool has_reference() const {
    return kind_ == ObjectiveKind::kDpo || kind_ == ObjectiveKind::kKto;
  }
  void Weigh(std::span<const Reply> group, std::span<double> results) const override;

  ObjectiveKind kind_;
  double beta_;
  double margin_;
};

}  // namespace lapidary
