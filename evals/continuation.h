#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "evals/generation_options.h"
#include "util/text/chat_format.h"

namespace lapidary {

// The ids of text that starts a document: after one BOS token, if the tokenizer adds one.
std::vector<int32_t> EncodeOpening(const Tokenizer& tokenizer, std::string_view text,
                                   bool parse_special);

struct TextPrompts {
  std::vector<std::string> texts;
  std::optional<ChatFormat> format;  // With one, each text is a user's message.
  int64_t batch_size = 1;
};

// Loads the model and continues each prompt, by default for up to 256 tokens, but few past the
// length that the model knows. The callbacks are those of Generator.
void ContinueTexts(Backend& backend, DType dtype, const ModelSource& source,
                   const Tokenizer& tokenizer, const TextPrompts& prompts,
                   const GenerationOptions& options,
                   const std::function<void(size_t, Completion)>& on_done,
                   const TextSink& on_text = {});

// What the model writes from nothing.
std::string SampleText(Backend& backend, DType dtype, const ModelSource& source,
                       const GenerationOptions& options, const TextSink& on_text = {});

}  // namespace lapidary
