#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "train/option_groups.h"
#include "train/step/learner.h"

namespace lapidary {

struct MemoryPlan {
  StepShape shape;
  int64_t weights = 0;  // In bytes, as are the rest.
  int64_t gradients = 0;
  int64_t optimizer = 0;  // This rank's, with the master weights if those are not the model's own.
  int64_t total = 0;      // The arena. What the above leave is for activations and workspace.

  std::string Describe() const;
};

MemoryPlan PlanMemory(Backend& backend, const StepShape& shape);

// Completes `shape` with the fastest micro-batch size and recomputation setting that fit, for steps
// of `batch_size` examples over all ranks. A micro-batch holds at least one of the objective's
// groups at full length. If none does, the Error says what would.
MemoryPlan ChooseMemoryPlan(Backend& backend, StepShape shape, int64_t batch_size,
                            const MemoryOptions& options);

}  // namespace lapidary
