#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "evals/model_source.h"
#include "evals/run_facts.h"
#include "util/chat/chat_source.h"
#include "util/tokenizer/tokenizer.h"

namespace lapidary {

// Of the adapter's run, or without one, of the model's.
RunFacts RunFactsOf(const ModelSource& source);

// Says how to run the model, without the command or the names of the data.
void WriteUsage(const ModelSource& source, std::optional<DType> base_dtype,
                const std::filesystem::path& folder);

// What a model's run knew, and an export must carry in its own files.
struct ExportSettings {
  static ExportSettings Of(const ModelSource& source);

  // With a context of at least the length trained, at which servers would otherwise refuse prompts.
  ModelSource Lengthened(ModelSource source) const;
  // The model's, in which a chat that has no system message gets the one of training.
  std::optional<ChatTemplates> Templates(const ModelSource& source) const;
  // The tokenizer, and those templates.
  void WriteTextFiles(const ModelSource& source, const std::filesystem::path& folder) const;

  std::string system_prompt;  // Empty unless every training chat had it.
  int64_t trained_length = 0;
};

// Read once in a job, since a large one takes a third of a second.
Tokenizer TokenizerOf(const ModelSource& source);

}  // namespace lapidary
