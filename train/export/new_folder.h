#pragma once

#include <filesystem>

#include "util/io/temporary_folders.h"

namespace lapidary {

// Appears at --out whole, or not at all.
class NewFolder {
 public:
  // Throws unless `out` is new or empty.
  explicit NewFolder(const std::filesystem::path& out);

  const std::filesystem::path& staged() const { return staging_.path(); }
  void Commit() const { Rename(staged(), target_); }

 private:
  std::filesystem::path target_;
  StagingFolder staging_;
};

}  // namespace lapidary
