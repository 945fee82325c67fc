#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

namespace lapidary {

// Every change to a run's or an export's files goes through these system calls, as does every read
// but those of a mapping, so that tests can fail each one, or see what a crash there would leave.
// As in POSIX, -1 is a failure and sets errno.
class FileSystem {
 public:
  // The system's own, unless a Replacement lives.
  static FileSystem& Current();

  class Replacement {
   public:
    explicit Replacement(FileSystem& replacement);
    ~Replacement();
    Replacement(const Replacement&) = delete;
    Replacement& operator=(const Replacement&) = delete;

   private:
    FileSystem* previous_;
  };

  FileSystem() = default;
  virtual ~FileSystem() = default;
  FileSystem(const FileSystem&) = delete;
  FileSystem& operator=(const FileSystem&) = delete;

  virtual int Open(const std::filesystem::path& path, int flags);
  // May read fewer bytes than there is room for.
  virtual int64_t Read(int descriptor, std::span<std::byte> bytes);
  // May write fewer bytes than it is given.
  virtual int64_t Write(int descriptor, std::span<const std::byte> bytes);
  virtual int Truncate(int descriptor, int64_t size);
  // Of a file's content, or of a folder's names.
  virtual int Sync(int descriptor);
  virtual int Rename(const std::filesystem::path& from, const std::filesystem::path& to);
  // A file, or an empty folder.
  virtual int Remove(const std::filesystem::path& path);
  virtual int MakeFolder(const std::filesystem::path& path);
  // What this user may still write to the folder's disk, or -1 if that is not known.
  virtual int64_t FreeBytes(const std::filesystem::path& folder);
};

}  // namespace lapidary
