#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>

#include "train/run/examination.h"
#include "train/step/learner.h"

namespace lapidary {

// The best weights so far, kept beside a run's checkpoints: those with the highest figure of the
// task's own metric, if the run goes by that, and among equals those with the lowest validation
// loss, or for GRPO the highest reward. After a crash they may be of a step that is still to come,
// which then finds itself no better. Every method that reads or writes is collective.
class BestModel {
 public:
  // Finds those that an earlier start left, unless they were measured on other data.
  BestModel(const Learner& learner, std::filesystem::path folder, uint64_t data_fingerprint,
            bool goes_by_task);

  // While there are none, it is 0.
  int64_t step() const { return step_; }
  // Whether they are better than the weights that were so evaluated.
  bool Beats(const Evaluation& evaluation) const;

  // Keeps the learner's weights if they are better.
  void Offer(int64_t step, const Evaluation& evaluation);
  // Gives them to the learner, which cannot then train on.
  void Load() const;
  void Discard();

 private:
  struct Merit {
    static constexpr double kNoScore = -1;

    // The scores count only if both have one.
    bool Beats(const Merit& other) const;

    double score = kNoScore;
    double loss = std::numeric_limits<double>::infinity();
  };

  Merit MeritOf(const Evaluation& evaluation) const;
  bool IsImprovedBy(const Merit& merit) const { return step_ == 0 || merit.Beats(merit_); }
  void Find();

  const Learner& learner_;
  std::filesystem::path folder_;
  uint64_t data_fingerprint_;
  bool goes_by_task_;
  int64_t step_ = 0;
  Merit merit_;
};

}  // namespace lapidary
