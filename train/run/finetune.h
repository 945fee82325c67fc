#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "train/run/training_run.h"

namespace lapidary {

struct LoraOptions {
  std::optional<int64_t> rank;  // Unset or 0: every weight is trained.
  std::optional<double> alpha;
  std::optional<double> dropout;
  std::vector<std::string> targets;  // As PEFT names them. By default, all linear layers.

  // `existing` is the adapter that training goes on with, if any.
  LoraConfig Resolve(Family family, const LoraConfig& existing = {}) const;
};

struct FinetuneOptions : RunOptions {
  std::string model;       // A folder or a hub id, of a model or an adapter.
  std::string base_model;  // In place of the one that an adapter names.
  LoraOptions lora;
  std::vector<std::string> add_tokens;
};

struct FinetuneResult : RunResult {
  std::optional<Score> validation_before;  // Not on a resume.
};

// Trains a pretrained model, or adapters on it, into options.out, or resumes the same run there.
FinetuneResult Finetune(Backend& backend, ThreadPool& pool, const FinetuneOptions& options,
                        const Communicators& communicators = {});

}  // namespace lapidary
