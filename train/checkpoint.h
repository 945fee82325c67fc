#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "train/learner.h"

// A checkpoint is one safetensors file, step-NNNNNNNN.safetensors, of the optimizer's state by
// name. Batches and learning rates are functions of the step, so nothing else needs saving.
// Tensors are whole, so any number of ranks can load them. Saving and loading are collective.
namespace lapidary {

inline constexpr int kCheckpointVersion = 1;

// Oldest first. The folder need not exist.
std::vector<std::filesystem::path> ListCheckpoints(const std::filesystem::path& folder);

// Saves the state after `step` steps, and once that is safely on disk, removes all but the newest
// two checkpoints.
void SaveCheckpoint(const Learner& learner, int64_t step, const std::filesystem::path& folder);

// Returns the number of steps done.
int64_t LoadCheckpoint(const Learner& learner, const std::filesystem::path& file);

}  // namespace lapidary
