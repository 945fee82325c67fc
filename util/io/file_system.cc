#include "util/io/file_system.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <cstdio>
#include <utility>

namespace lapidary {
namespace {

FileSystem*& Chosen() {
  static FileSystem real;
  static FileSystem* chosen = &real;
  return chosen;
}

}  // namespace

FileSystem& FileSystem::Current() { return *Chosen(); }

FileSystem::Replacement::Replacement(FileSystem& replacement)
    : previous_(std::exchange(Chosen(), &replacement)) {}

FileSystem::Replacement::~Replacement() { Chosen() = previous_; }

int FileSystem::Open(const std::filesystem::path& path, int flags) {
  return open(path.c_str(), flags | O_CLOEXEC, 0666);
}

int64_t FileSystem::Read(int descriptor, std::span<std::byte> bytes) {
  return read(descriptor, bytes.data(), bytes.size());
}

int64_t FileSystem::Write(int descriptor, std::span<const std::byte> bytes) {
  return write(descriptor, bytes.data(), bytes.size());
}

int FileSystem::Truncate(int descriptor, int64_t size) { return ftruncate(descriptor, size); }

int FileSystem::Sync(int descriptor) { return fsync(descriptor); }

int FileSystem::Rename(const std::filesystem::path& from, const std::filesystem::path& to) {
  return std::rename(from.c_str(), to.c_str());
}

int FileSystem::Remove(const std::filesystem::path& path) { return std::remove(path.c_str()); }

int FileSystem::MakeFolder(const std::filesystem::path& path) { return mkdir(path.c_str(), 0777); }

int64_t FileSystem::FreeBytes(const std::filesystem::path& folder) {
  struct statvfs disk{};
  // Some network file systems give zero for everything.
  if (statvfs(folder.c_str(), &disk) != 0 || disk.f_blocks == 0) return -1;
  return static_cast<int64_t>(disk.f_bavail * disk.f_frsize);
}

}  // namespace lapidary
