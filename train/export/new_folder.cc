#include "train/export/new_folder.h"

#include <sys/stat.h>

#include "util/error.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

dev_t DeviceOf(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) FailOnFile("read", path);
  return status.st_dev;
}

// The real place of --out, which one rename must be able to fill.
fs::path ResolveTarget(const fs::path& out) {
  fs::path target = fs::weakly_canonical(fs::absolute(out));
  if (!target.has_filename()) target = target.parent_path();
  if (!fs::exists(fs::symlink_status(target))) return target;
  Require(fs::is_directory(target) && fs::is_empty(target),
          "--out {} already exists: name a new or empty folder", out.string());
  Require(!fs::equivalent(target, ".") && DeviceOf(target) == DeviceOf(target.parent_path()),
          "--out {} is the current folder or a mount point: name a new folder inside it",
          out.string());
  return target;
}

}  // namespace

NewFolder::NewFolder(const fs::path& out) : target_(ResolveTarget(out)), staging_(target_) {
  if (fs::exists(target_)) fs::permissions(staged(), fs::status(target_).permissions());
}

}  // namespace lapidary
