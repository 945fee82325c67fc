#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace lapidary {

// Each record's "prompt", or of running text, each line that is not blank.
std::vector<std::string> ReadPrompts(const std::filesystem::path& path);

}  // namespace lapidary
