#include "util/io/temporary_folders.h"

#include <fcntl.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "util/error.h"
#include "util/io/file.h"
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

ScratchFolder::ScratchFolder() {
  std::string name = std::filesystem::temp_directory_path() / "lapidary-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) FailOnFile("create", name);
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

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
