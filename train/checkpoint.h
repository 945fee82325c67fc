#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "train/learner.h"

// A checkpoint is one safetensors file, step-NNNNNNNN.safetensors, of the optimizer's state by
// name. Batches and learning rates are functions of the step, so nothing else needs saving.
// The last tensor, "checksums", has one for each of the others, in the order of their names.
// Tensors are whole, so any number of ranks can load them. Saving and loading are collective.
namespace lapidary {

inline constexpr int kCheckpointVersion = 1;

// Oldest first. The folder need not exist.
std::vector<std::filesystem::path> ListCheckpoints(const std::filesystem::path& folder);

// Saves the state after `step` steps, and once that is safely on disk, removes all but the newest
// two checkpoints.
void SaveCheckpoint(const Learner& learner, int64_t step, const std::filesystem::path& folder);

// Loads the newest checkpoint whose checksums hold, and returns its number of steps. Newer ones are
// named in the log, and renamed to .damaged. Throws if none is whole.
int64_t LoadCheckpoint(const Learner& learner, const std::filesystem::path& folder);

}  // namespace lapidary
