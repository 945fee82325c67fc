#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "evals/model_source.h"
#include "util/thread_pool.h"
#include "util/tokenizer/token_subset.h"

namespace lapidary {

// The tokens that the model's configs name, and that a trimmed model must therefore keep.
std::vector<int32_t> IdsInConfigs(const ModelSource& source);

// The rows that the model's tables have for the subset. Some added tokens have none.
int64_t CountRows(const ModelConfig& config, const TokenSubset& subset);

// Writes the model for transformers, with only these tokens, and returns its config. Stored weights
// are copied bit for bit, but an adapter is merged in fp32 first.
ModelConfig WriteTrimmedModel(Backend& backend, ThreadPool& pool, const ModelSource& trained,
                              const TokenSubset& subset, const std::filesystem::path& folder);

}  // namespace lapidary
