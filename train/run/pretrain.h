#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "train/run/training_run.h"

namespace lapidary {

struct PretrainOptions : RunOptions {
  PretrainOptions() { hyperparameters.optimizer = "muon"; }

  std::optional<std::string> arch;
  std::optional<std::filesystem::path> tokenizer;
  std::optional<int64_t> vocab_size;
};

// Trains a model from scratch into options.out, or resumes the same run there.
RunResult Pretrain(Backend& backend, ThreadPool& pool, const PretrainOptions& options,
                   const Communicators& communicators = {});

}  // namespace lapidary
