#include "util/io/staging_folder.h"

#include <fcntl.h>

#include <vector>

#include "util/error.h"
#include "util/log.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

void Empty(const fs::path& folder) {
  for (const fs::path& path : std::vector<fs::path>(fs::directory_iterator(folder), {})) {
    if (fs::is_directory(fs::symlink_status(path))) Empty(path);
    Remove(path);
  }
}

}  // namespace

StagingFolder::StagingFolder(const fs::path& target)
    : path_(fs::absolute(target).parent_path() /
            Format(".{}.lapidary-partial", target.filename().string())) {
  CreateFolder(path_);
  lock_.emplace(path_, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
  Require(TryToLock(*lock_), "another process is writing {}", target.string());
  Empty(path_);
}

StagingFolder::~StagingFolder() {  // NOLINT(bugprone-exception-escape): only if logging fails.
  try {
    if (!fs::exists(path_)) return;
    Empty(path_);
    Remove(path_);
  } catch (const std::exception& error) {
    Log("warning: {}", error.what());
  }
}

}  // namespace lapidary
