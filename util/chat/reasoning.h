#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "util/io/json.h"

// The ways in which a reply carries the reasoning that leads up to its answer.
namespace lapidary {

// A message's keys for it. The first is the usual one.
inline constexpr std::array<const char*, 3> kReasoningKeys = {"reasoning_content", "reasoning",
                                                              "thinking"};
// The template's argument that turns it on or off.
inline constexpr const char* kThinkingArgument = "enable_thinking";

// Around it where it is written into the reply's text.
inline constexpr std::string_view kThinkOpen = "<think>";
inline constexpr std::string_view kThinkClose = "</think>";
// The same with their line breaks, as Qwen3 and DeepSeek-R1 write them.
inline constexpr std::string_view kBlockStart = "<think>\n";
inline constexpr std::string_view kBlockEnd = "\n</think>\n\n";

// What the message has under one of those keys, if that is more than whitespace.
std::string_view ReasoningOf(const OrderedJson& message);

struct ReasonedText {
  std::string_view reasoning;
  std::string_view answer;
};

// Nothing if the text closes no block. The opening tag may be missing, as prompts often have it.
std::optional<ReasonedText> SplitReasoning(std::string_view text);

// Whether the message is a reply that has some, in either way.
bool HasReasoning(const OrderedJson& message);

}  // namespace lapidary
