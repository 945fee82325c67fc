#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <string>

#include "util/io/file.h"
#include "util/random.h"

namespace lapidary::testing {

// Lines of a few words, with enough pattern to learn from.
inline std::string MadeUpText(int lines) {
  constexpr std::array<const char*, 8> kWords = {"stone", "cuts", "the",     "wheel",
                                                 "opal",  "café", "\tfacet", "turns"};
  std::string text;
  for (int index = 0; index < 5 * lines; ++index) {
    text += kWords[Random(7).Below(kWords.size(), index)];
    text += index % 5 == 4 ? ".\n" : " ";
  }
  return text;
}

// Every file's content, to show that nothing was overwritten.
inline std::map<std::string, std::string> Snapshot(const std::filesystem::path& folder) {
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    files[entry.path()] = entry.is_regular_file() ? ReadFile(entry.path()) : "";
  }
  return files;
}

// What a finished run must reproduce, bit for bit.
inline std::string Outcome(const std::filesystem::path& out) {
  const bool is_adapter = std::filesystem::exists(out / "adapter_config.json");
  return ReadFile(out / "metrics.jsonl") +
         ReadFile(out / (is_adapter ? "adapter_model.safetensors" : "model.safetensors"));
}

}  // namespace lapidary::testing
