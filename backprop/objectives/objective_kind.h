#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace lapidary {

// What fine-tuning learns from: good replies, preferences between replies, or rewards.
enum class ObjectiveKind : uint8_t { kSft, kDpo, kOrpo, kSimpo, kKto, kGrpo };

constexpr std::string_view Name(ObjectiveKind kind) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"sft", "dpo", "orpo", "simpo", "kto", "grpo"});
  return kNames[static_cast<size_t>(kind)];
}

}  // namespace lapidary
