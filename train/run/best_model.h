#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>

#include "train/step/learner.h"

namespace lapidary {

// The weights with the lowest validation loss so far, kept beside a run's checkpoints. After a
// crash they may be of a step that is still to come, which then finds itself no better than them.
// Every method that reads or writes is collective.
class BestModel {
 public:
  // Finds those that an earlier start left, unless they were measured on other data.
  BestModel(const Learner& learner, std::filesystem::path folder, uint64_t data_fingerprint);

  // While there are none, the step is 0 and the loss infinite.
  int64_t step() const { return step_; }
  double loss() const { return loss_; }

  // Keeps the learner's weights if they are better.
  void Offer(int64_t step, double loss);
  // Gives them to the learner, which cannot then train on.
  void Load() const;
  void Discard();

 private:
  void Find();

  const Learner& learner_;
  std::filesystem::path folder_;
  uint64_t data_fingerprint_;
  int64_t step_ = 0;
  double loss_ = std::numeric_limits<double>::infinity();
};

}  // namespace lapidary
