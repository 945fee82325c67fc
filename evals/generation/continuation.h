#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "evals/generation/generation_options.h"
#include "evals/generation/generator.h"
#include "evals/model_source.h"
#include "util/chat/chat.h"
#include "util/chat/chat_format.h"

namespace lapidary {

// The ids of text that starts a document: after one BOS token, if the tokenizer adds one.
std::vector<int32_t> EncodeOpening(const Tokenizer& tokenizer, std::string_view text,
                                   bool parse_special);

// A text to continue, a chat to answer, token ids to continue, or nothing, whose result is empty.
using PromptText = std::variant<std::string, Chat, std::vector<int32_t>, std::monostate>;

struct TextPrompts {
  std::vector<PromptText> texts;
  std::vector<std::string> sources;  // For messages: empty, or one for each text.
  std::optional<ChatFormat> format;  // Chats need one.
  int64_t batch_size = 1;
};

// Loads the model and continues each prompt, by default for up to 256 tokens or a whole reply, but
// few past the length that the model knows. The callbacks are those of Generator.
void ContinueTexts(Backend& backend, DType dtype, const ModelSource& source,
                   const Tokenizer& tokenizer, const TextPrompts& prompts,
                   const GenerationOptions& options,
                   const std::function<void(size_t, Completion)>& on_done,
                   const TextSink& on_text = {});

// What the model writes from nothing.
std::string SampleText(Backend& backend, DType dtype, const ModelSource& source,
                       const GenerationOptions& options, const TextSink& on_text = {});

}  // namespace lapidary
