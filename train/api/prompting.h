#pragma once

#include "evals/generation/continuation.h"
#include "evals/run_facts.h"
#include "train/api/runtime.h"

// What the jobs that write text share.
namespace lapidary {

// What they load before the weights.
struct TextModel {
  explicit TextModel(const InferenceOptions& options);

  Runtime runtime;
  ModelSource source;
  Tokenizer tokenizer;
  DType dtype;
};

// Says whether it samples, and names what generation_config.json asks for in vain.
void LogSampling(const GenerationOptions& options, const ModelSource& source);

// Each text becomes a user's message, and each chat without a system message gets `system`.
void MakeChats(TextPrompts& prompts, const std::string& system);

// Unless the user says. Each prompt's cache has room for its longest reply.
int64_t DefaultPromptsAtOnce(const TextPrompts& prompts, const GenerationOptions& options);

}  // namespace lapidary
