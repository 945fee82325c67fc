#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "evals/generation/generator.h"
#include "util/chat/chat_format.h"

namespace lapidary {

// Tells a generated reply's reasoning from its answer. It goes by the tokens, since the tags may be
// control tokens, which a completion's text lacks.
class ReasonedReplies {
 public:
  ReasonedReplies(Tokenizer tokenizer, const ReasoningHabits& habits);

  // Whether the prompt ends, or the reply starts, with the opening of a block of reasoning.
  bool Reasons(std::span<const int32_t> prompt, std::span<const int32_t> reply) const;
  // The text after the block, or all of it if there is none. Nothing if the block never closes.
  std::optional<std::string> Answer(std::span<const int32_t> prompt, const Completion& reply) const;

 private:
  std::string Spell(std::span<const int32_t> ids) const;

  Tokenizer tokenizer_;
  std::vector<std::string> opens_;
  std::vector<std::string> closes_;
};

}  // namespace lapidary
