#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "train/step/learner.h"

namespace lapidary {

// The least room on disk with which a run can end. With more, it keeps one more checkpoint.
struct DiskPlan {
  // `saves_often` says that one checkpoint may have to be written beside another, and `keeps_best`
  // that the run is validated before its last step.
  DiskPlan(const Learner& learner, DType save_dtype, bool saves_often, bool keeps_best);

  int64_t total() const { return checkpoints + best + model; }
  std::string Describe() const;
  // The files that the run has in `checkpoints_folder` already count as room.
  void RequireRoom(const std::filesystem::path& out,
                   const std::filesystem::path& checkpoints_folder) const;

  int64_t checkpoints = 0;  // In bytes, as are the rest.
  int64_t best = 0;
  int64_t model = 0;
};

}  // namespace lapidary
