#include "util/io/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "util/error.h"
#include "util/io/file_system.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

void WriteAll(int descriptor, std::span<const std::byte> bytes, const fs::path& path) {
  while (!bytes.empty()) {
    const int64_t written = FileSystem::Current().Write(descriptor, bytes);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) FailOnFile("write", path);
    bytes = bytes.subspan(written);
  }
}

size_t SizeOfRegularFile(const Descriptor& file, const fs::path& path) {
  struct stat status{};
  if (fstat(file.get(), &status) != 0) FailOnFile("read", path);
  Require(S_ISREG(status.st_mode), "cannot read {}: it is not a regular file", path.string());
  return status.st_size;
}

// A name is durable only once its folder is. Some file systems cannot sync one, and a folder that
// may not be listed cannot be opened.
void SyncName(const fs::path& path) {
  const fs::path folder = fs::absolute(path).parent_path();
  if (access(folder.c_str(), R_OK) != 0) return;
  if (FileSystem::Current().Sync(Descriptor(folder, O_RDONLY | O_DIRECTORY).get()) != 0 &&
      errno != EINVAL)
    FailOnFile("write", path);
}

}  // namespace

void FailOnFile(std::string_view action, const std::filesystem::path& path) {
  const std::string reason = std::generic_category().message(errno);
  Fail("cannot {} {}: {}", action, path.string(), reason);
}

Descriptor::Descriptor(const std::filesystem::path& path, int flags)
    : descriptor_(FileSystem::Current().Open(path, flags)) {
  if (descriptor_ < 0) FailOnFile("open", path);
}

Descriptor::~Descriptor() { close(descriptor_); }

std::string ReadFile(const std::filesystem::path& path) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  std::string content(SizeOfRegularFile(file, path), '\0');
  std::span<std::byte> rest = std::as_writable_bytes(std::span(content));
  while (!rest.empty()) {
    const int64_t bytes = FileSystem::Current().Read(file.get(), rest);
    if (bytes == 0) break;
    if (bytes < 0 && errno != EINTR) FailOnFile("read", path);
    if (bytes > 0) rest = rest.subspan(bytes);
  }
  content.resize(content.size() - rest.size());
  return content;
}

bool TryToLock(const Descriptor& folder) {
  return flock(folder.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

// The mark is a record lock, which is independent of flock's.
void MarkAsLingering(const Descriptor& folder) {
  struct flock mark = {.l_type = F_RDLCK};
  fcntl(folder.get(), F_OFD_SETLK, &mark);
}

bool IsHolderLingering(const Descriptor& folder) {
  struct flock mark = {.l_type = F_WRLCK};
  return fcntl(folder.get(), F_OFD_GETLK, &mark) == 0 && mark.l_type != F_UNLCK;
}

void CreateFolder(const std::filesystem::path& path) {
  fs::path folder;
  for (const fs::path& name : path) {
    folder /= name;
    std::error_code unknown;
    if (fs::is_directory(folder, unknown)) continue;
    if (FileSystem::Current().MakeFolder(folder) == 0) {
      SyncName(folder);
    } else if (errno != EEXIST || !fs::is_directory(folder, unknown)) {
      if (errno == EEXIST && folder != path) errno = ENOTDIR;
      FailOnFile("create the folder", path);
    }
  }
}

void Rename(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (FileSystem::Current().Rename(from, to) != 0) FailOnFile("write", to);
  SyncName(to);
}

void Remove(const std::filesystem::path& path) {
  if (FileSystem::Current().Remove(path) == 0) {
    SyncName(path);
  } else if (errno != ENOENT) {
    FailOnFile("remove", path);
  }
}

MappedFile::MappedFile(const std::filesystem::path& path) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);  // Opening a pipe must not wait.
  const size_t size = SizeOfRegularFile(file, path);
  if (size == 0) return;
  data_ = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.get(), 0);
  if (data_ == MAP_FAILED) FailOnFile("read", path);
  size_ = size;
}

MappedFile::~MappedFile() {
  if (size_ > 0) munmap(data_, size_);
}

void MappedFile::Release(std::span<const std::byte> part) const {
  // The mapping starts on a page boundary, and is never written, so whole pages can go.
  const int64_t into_page = (part.data() - bytes().data()) % sysconf(_SC_PAGESIZE);
  madvise(const_cast<std::byte*>(part.data()) - into_page, into_page + part.size(), MADV_DONTNEED);
}

AtomicFile::AtomicFile(std::filesystem::path path)
    : path_(std::move(path)),
      partial_path_(path_.string() + std::string(kPartialSuffix)),
      descriptor_(FileSystem::Current().Open(partial_path_, O_WRONLY | O_CREAT | O_TRUNC)) {
  if (descriptor_ < 0) FailOnFile("write", path_);
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!committed_) FileSystem::Current().Remove(partial_path_);
}

void AtomicFile::Write(std::span<const std::byte> bytes) {
  constexpr size_t kBufferBytes = 1 << 16;
  if (unwritten_.size() + bytes.size() > kBufferBytes) {
    WriteAll(descriptor_, std::as_bytes(std::span(unwritten_)), path_);
    unwritten_.clear();
  }
  if (bytes.size() > kBufferBytes) {
    WriteAll(descriptor_, bytes, path_);
    return;
  }
  unwritten_ += std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
}

void AtomicFile::Commit() {
  WriteAll(descriptor_, std::as_bytes(std::span(unwritten_)), path_);
  if (FileSystem::Current().Sync(descriptor_) != 0) FailOnFile("write", path_);
  Rename(partial_path_, path_);
  committed_ = true;
}

AppendFile::AppendFile(const std::filesystem::path& path, int64_t kept_bytes)
    : path_(path), file_(path, O_WRONLY | O_CREAT | O_APPEND) {
  if (std::cmp_greater(fs::file_size(path), kept_bytes) &&
      FileSystem::Current().Truncate(file_.get(), kept_bytes) != 0) {
    FailOnFile("write", path_);
  }
  SyncName(path);
}

void AppendFile::Write(std::string_view text) {
  WriteAll(file_.get(), std::as_bytes(std::span(text)), path_);
}

void AppendFile::Sync() {
  if (FileSystem::Current().Sync(file_.get()) != 0) FailOnFile("write", path_);
}

void WriteFileAtomically(const std::filesystem::path& path, std::string_view content) {
  AtomicFile file(path);
  file.Write(content);
  file.Commit();
}

}  // namespace lapidary
