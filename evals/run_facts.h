#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "util/dtype.h"
#include "util/io/json.h"

namespace lapidary {

inline constexpr const char* kRunRecordFile = "lapidary_run.json";

// How the model in a run's folder was trained, so that later commands need not be told again. What
// the run did not record is empty.
struct RunFacts {
  bool is_run = false;
  std::vector<std::string> command;  // The program's arguments, if it was the program that ran.
  std::string base;                  // A hub id or an absolute path. Empty if trained from scratch.
  std::optional<DType> base_dtype;
  std::vector<std::filesystem::path> data;  // Absolute, as are the next.
  std::vector<std::filesystem::path> val_data;
  // Empty where the columns were recognised.
  std::string prompt_column;
  std::string response_column;
  std::string text_column;
  std::string label_column;
  std::string label_separator;
  // Of DPO and KTO. The reference is named as the base is.
  std::string reference;
  std::optional<double> beta;
  // Of GRPO: its named rewards, and the --pattern that they went by.
  std::vector<std::string> rewards;
  std::string pattern;
  int64_t seq_len = 0;
  int64_t model_steps = 0;  // Those that it had taken when it last finished.
  std::string ruin;         // Why training failed, if it has spoilt the weights.
  std::optional<bool> trained_on_chats;
  // The system message, if there were several training chats and all had that one.
  std::optional<std::string> system_prompt;
};

// What the run file holds under kRunFactsKey.
Json ToJson(const RunFacts& facts);
inline constexpr const char* kRunFactsKey = "facts";
inline constexpr const char* kRuinKey = "ruin";

// For a run's folder, or one of its checkpoints. Any other path gives empty facts.
RunFacts ReadRunFacts(const std::filesystem::path& model_folder);

// The one that the user has given, or else that of the run's chats. Empty for none.
std::string ChooseSystemPrompt(const std::optional<std::string>& system, const RunFacts& run);

}  // namespace lapidary
