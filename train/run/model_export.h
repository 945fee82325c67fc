#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "evals/model_source.h"
#include "train/data/token_cache.h"
#include "train/step/learner.h"

namespace lapidary {

// Those of the vocabulary that the tokens include, or with `seen` false, lack.
std::vector<int32_t> ListIds(const TokenCache& tokens, int64_t vocab_size, bool seen);

// Writes a finished run's model for transformers, by default in fp32. Returns false, having touched
// nothing, if the folder has a model that `is_current`, and no other type is asked for. A
// generation_config.json that is there stays, since it is the user's to edit.
bool ExportModel(const Learner& learner, std::span<const Parameter> masters,
                 std::optional<DType> dtype, const std::filesystem::path& folder, bool is_current);

// Writes those of a fine-tune's files that are missing, but for its weights, so that its
// checkpoints serve as models.
void DescribeTunedModel(const Learner& learner, const ModelSource& source,
                        const TokenCache& trained_on, const std::filesystem::path& folder);

// As ExportModel, for a fine-tune of `source`: a whole model, or an adapter for PEFT. The tokens
// that it was trained on are barred no longer.
bool ExportTunedModel(const Learner& learner, std::span<const Parameter> masters,
                      const ModelSource& source, const TokenCache& trained_on,
                      std::optional<DType> dtype, const std::filesystem::path& folder,
                      bool is_current);

}  // namespace lapidary
