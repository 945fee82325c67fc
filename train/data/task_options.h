#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "train/data/data_files.h"

namespace lapidary {

enum class TaskKind : uint8_t { kChoice, kMatch };

struct TaskOptions {
  std::optional<TaskKind> kind;  // By default, choice if the first record has choices.
  std::vector<std::filesystem::path> data;
  std::optional<std::filesystem::path> labels;
  std::optional<std::string> pattern;
  std::optional<int64_t> limit;  // The size of a sample of the questions, drawn by `seed`.
  uint64_t seed = 0;
  std::optional<int64_t> max_tokens;
  int64_t batch_size = 0;
  ReadingOptions reading;
  Purpose purpose = Purpose::kTest;
  bool parse_special = false;
  std::string system_prompt;  // For the chats that have none.
};

}  // namespace lapidary
