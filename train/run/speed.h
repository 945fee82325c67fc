#pragma once

#include <cstdint>
#include <filesystem>

#include "train/memory_plan.h"
#include "train/run/pacer.h"

// How fast this machine is, as far as that can be known before a run has begun. Times are seconds.
namespace lapidary {

// For each token that the ranks train on together, from the device's peak. It can be far too low
// where the steps are small for the device.
double GuessSecondsPerToken(double peak_flops, const StepShape& shape);

// Collective: the same, from steps of `batch_size` full examples with a model that is thrown away.
double TimeSecondsPerToken(Backend& backend, ThreadPool& pool, const MemoryPlan& plan,
                           int64_t batch_size, const Communicators& communicators,
                           const CommandClock& clock);

// For each byte of a file of about `bytes` that is written safely into the folder.
double TimeSecondsPerByte(const std::filesystem::path& folder, int64_t bytes,
                          const CommandClock& clock);

}  // namespace lapidary
