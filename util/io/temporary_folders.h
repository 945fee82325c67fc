#pragma once

#include <filesystem>
#include <optional>

#include "util/io/file.h"

namespace lapidary {

// A new, private folder under $TMPDIR, removed with its contents at the end of its life.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

// A hidden folder beside `target`, in which a result is made and checked before one rename puts it
// in place. What is left in it is removed, by this or, after a crash, by the next for that target.
class StagingFolder {
 public:
  // Throws if another process has it.
  explicit StagingFolder(const std::filesystem::path& target);
  ~StagingFolder();
  StagingFolder(const StagingFolder&) = delete;
  StagingFolder& operator=(const StagingFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
  std::optional<Descriptor> lock_;
};

}  // namespace lapidary
