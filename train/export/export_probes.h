#pragma once

#include <filesystem>
#include <vector>

#include "evals/generation/comparison.h"
#include "evals/model_source.h"
#include "util/thread_pool.h"

// The tokens on which an export is compared with its model. None is longer than `capacity`.
namespace lapidary {

// The starts of what training would score in examples from all over the data.
std::vector<Probe> ProbesFromData(const std::vector<std::filesystem::path>& data,
                                  const ModelSource& source, int64_t capacity, ThreadPool& pool);

// For the model to continue: a few questions in its chat template or, without one, the start of a
// document.
std::vector<std::vector<int32_t>> DefaultPrompts(const ModelSource& source, int64_t capacity);

}  // namespace lapidary
