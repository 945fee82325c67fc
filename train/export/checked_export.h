#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backprop/weights/rounding.h"
#include "evals/generation/comparison.h"
#include "evals/model_source.h"
#include "train/options.h"
#include "util/thread_pool.h"

namespace lapidary {

struct ExportReport {
  Divergence exported;             // Of what was read back, from the trained model.
  std::optional<Divergence> base;  // Of an adapter's base model, from the same.
  std::vector<std::string> warnings;
};

// What differs between the formats.
struct ExportFormat {
  int64_t context_length = 0;  // The export need agree only on texts of so many tokens.
  std::function<Rounding(const Parameter&)> rounding;
  std::function<void(Context&, std::span<const Parameter>)> write;
  // From the written files alone.
  std::function<ModelConfig()> read_config;
  std::function<MappedTable(const ModelConfig&)> map_table;
  std::function<void(Context&, const Model&)> read_weights;
};

// Merges any adapter in fp32, writes the model, and runs what was written. That must compute as the
// merged model does once its weights are rounded in memory, so a fault is told from rounding at any
// dtype. If it does not, this throws, so `write` should write to a StagingFolder. One model is in
// memory at a time.
ExportReport ExportAndCheck(Backend& backend, ThreadPool& pool, const ModelSource& source,
                            const ExportOptions& options, const ExportFormat& format);

}  // namespace lapidary
