#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

#include "util/io/temporary_folders.h"

namespace lapidary::testing {

// A path inside the repository.
std::filesystem::path SourcePath(std::string_view relative);

// A path inside ../shared, the folder of public data sets that can lie beside the repository.
// Without it there is none, and the test skips.
std::optional<std::filesystem::path> SharedPath(std::string_view relative);

class TemporaryFolder : public ScratchFolder {
 public:
  std::filesystem::path operator/(std::string_view relative) const { return path() / relative; }

  // Makes the file, and the folders that lead to it.
  std::filesystem::path Write(std::string_view relative, std::string_view content) const;
};

}  // namespace lapidary::testing
