#pragma once

#include <cstdint>
#include <filesystem>

#include "evals/checkpoint_file.h"
#include "train/step/learner.h"

// Batches and learning rates are functions of the step, so only the optimizer's state needs saving.
// Tensors are whole, so any number of ranks can load them. Saving and loading are collective.
namespace lapidary {

// The size of its tensors on disk.
int64_t CheckpointBytes(const Learner& learner, CheckpointKind kind);

// Removes old checkpoints, but never the newest, while the disk lacks room for `bytes`.
void MakeRoom(const std::filesystem::path& folder, int64_t bytes);

// Once it is safely on disk, removes the others of its kind, but for the step before it.
void SaveCheckpoint(const Learner& learner, CheckpointKind kind, const CheckpointLabel& label,
                    const std::filesystem::path& folder);

// The file must be whole.
CheckpointLabel LoadCheckpoint(const Learner& learner, CheckpointKind kind,
                               const std::filesystem::path& file);

// Loads the newest step whose checksums hold. Newer ones are named in the log, and set aside.
// Throws if none is whole.
CheckpointLabel LoadNewestCheckpoint(const Learner& learner, const std::filesystem::path& folder);

// Or else pruning would keep it in place of a whole one.
void SetAsideDamaged(const std::filesystem::path& file);

}  // namespace lapidary
