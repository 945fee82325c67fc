#pragma once

#include <filesystem>
#include <optional>

#include "train/run/pretrain.h"
#include "util/tokenizer/tokenizer.h"

namespace lapidary {

// The shape of a model to train from scratch, and the tokenizer that goes with it.
struct ModelSpec {
  ModelConfig config;
  std::optional<Tokenizer> tokenizer;
};

// Trains a tokenizer if the data has text and none is given.
ModelSpec ChooseModelSpec(const PretrainOptions& options, const Corpus& corpus,
                          const SizeDefaults& size_defaults, std::optional<Tokenizer> tokenizer);

// Returns a description of the files, with which RequireUnchanged refuses any that has been edited.
nlohmann::json WriteModelSpec(const ModelSpec& spec, const std::filesystem::path& folder);
ModelSpec ReadModelSpec(const std::filesystem::path& folder);
void RequireUnchanged(const ModelSpec& read, const std::filesystem::path& folder,
                      const nlohmann::json& files);

}  // namespace lapidary
