#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "evals/generation/generator.h"
#include "train/data/text_codec.h"
#include "train/step/learner.h"

namespace lapidary {

// One prompt, on which a model is shown as it trains.
struct Sample {
  // The opening of a chat, held out if any is. For text, the model starts from nothing. Records of
  // input_ids give no sample.
  static std::optional<Sample> Choose(const Corpus& corpus, const TextCodec& codec,
                                      const ModelConfig& config, int64_t seq_len);

  CacheShape shape() const { return {.length = std::ssize(prompt.tokens) + prompt.max_tokens}; }
  // Collective, but only the main rank gets one. A failure is only logged: the run matters more.
  std::optional<Completion> Draw(const Learner& learner) const;
  // Logs it under a short heading, after the record that it came from.
  void Show(std::string_view heading, const std::optional<Completion>& completion) const;

  Tokenizer tokenizer;
  Prompt prompt;
  GenerationSettings settings;
  std::string question;  // The prompt's last message, and the data's own reply to it.
  std::string wanted;
};

}  // namespace lapidary
