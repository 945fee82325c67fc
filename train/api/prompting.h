#pragma once

#include <memory>
#include <mutex>

#include "evals/generation/continuation.h"
#include "evals/loaded_model.h"
#include "evals/run_facts.h"
#include "train/api/runtime.h"

// What the jobs that write text share.
namespace lapidary {

// What they load before the weights, which are in `source` once they are kept.
struct TextModel {
  explicit TextModel(const LoadOptions& options);

  void KeepWeights() { KeepLoaded(*runtime.backend, dtype, source); }

  RunFacts run;
  Runtime runtime;
  ModelSource source;
  Tokenizer tokenizer;
  DType dtype;
  std::recursive_mutex turn;  // A back end serves one job at a time.
};

// The one that they have loaded, or else a new one.
std::shared_ptr<TextModel> ModelOf(const PromptingOptions& options);
// What its run recorded, which takes no time to read.
RunFacts RunOf(const PromptingOptions& options);

// Says whether it samples, and names what generation_config.json asks for in vain.
void LogSampling(const GenerationOptions& options, const ModelSource& source);

// Each text becomes a user's message, and each chat without a system message gets `system`.
void MakeChats(TextPrompts& prompts, const std::string& system);

// Unless the user says. Each prompt's cache has room for its longest reply.
int64_t DefaultPromptsAtOnce(const TextPrompts& prompts, const GenerationOptions& options);

}  // namespace lapidary
