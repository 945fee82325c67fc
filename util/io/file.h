#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

// Every failure here throws an Error that names the path and the system's reason.
namespace lapidary {

std::string ReadFile(const std::filesystem::path& path);

// A whole regular file, mapped read-only, so that it may be larger than memory.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::span<const std::byte> bytes() const { return {static_cast<const std::byte*>(data_), size_}; }
  std::string_view text() const { return {static_cast<const char*>(data_), size_}; }

  // Takes the pages of a part of bytes() out of memory. They are read again when next used.
  void Release(std::span<const std::byte> part) const;

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
};

// Writes to a file beside `path`, which Commit() syncs and renames into place. Whenever the
// process or the machine dies, `path` holds either its old content or all of the new.
class AtomicFile {
 public:
  static constexpr std::string_view kPartialSuffix = ".partial";

  explicit AtomicFile(std::filesystem::path path);
  ~AtomicFile();  // Removes what was not committed.
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void Write(std::span<const std::byte> bytes);
  void Write(std::string_view text) { Write(std::as_bytes(std::span(text))); }
  void Commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path partial_path_;
  int descriptor_;
  std::string unwritten_;
  bool committed_ = false;
};

void WriteFileAtomically(const std::filesystem::path& path, std::string_view content);

// Makes the folder and those that lead to it, unless they exist. Like the next two, it returns when
// the change would outlast a power cut.
void CreateFolder(const std::filesystem::path& path);
void Rename(const std::filesystem::path& from, const std::filesystem::path& to);
// A file or an empty folder, if it is there.
void Remove(const std::filesystem::path& path);

// Throws "cannot ACTION PATH: reason", with the reason from errno.
[[noreturn]] void FailOnFile(std::string_view action, const std::filesystem::path& path);

// An open file or folder, closed at the end of its life.
class Descriptor {
 public:
  Descriptor(const std::filesystem::path& path, int flags);
  ~Descriptor();
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

// Keeps others from locking the folder until the descriptor is closed, or its process dies. Returns
// false if another has. Some network file systems have no locks, and then it always succeeds.
bool TryToLock(const Descriptor& folder);
// Says, for as long as that lock lasts, that its holder may seem to have ended before it has.
void MarkAsLingering(const Descriptor& folder);
bool IsHolderLingering(const Descriptor& folder);

// A log, which grows at its end. A crash may cut it anywhere after the last Sync().
class AppendFile {
 public:
  // Makes the file, or keeps at most its first `kept_bytes`.
  AppendFile(const std::filesystem::path& path, int64_t kept_bytes);

  void Write(std::string_view text);
  void Sync();

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

}  // namespace lapidary
