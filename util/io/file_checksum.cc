#include "util/io/file_checksum.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "util/io/file.h"
#include "util/io/file_system.h"

namespace lapidary {
namespace {

constexpr size_t kChecksumBlockBytes = 1 << 16;

}  // namespace

void StreamChecksum::Add(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const auto part = bytes.first(std::min(bytes.size(), kChecksumBlockBytes - block_.size()));
    block_.insert(block_.end(), part.begin(), part.end());
    bytes = bytes.subspan(part.size());
    if (block_.size() < kChecksumBlockBytes) continue;
    hasher_.Add(block_);
    block_.clear();
  }
}

std::optional<uint64_t> ChecksumOfFile(const std::filesystem::path& path, int64_t unhashed_bytes) {
  const Descriptor file(path, O_RDONLY);
  int64_t to_hash = static_cast<int64_t>(std::filesystem::file_size(path)) - unhashed_bytes;
  std::vector<std::byte> buffer(kChecksumBlockBytes);
  StreamChecksum checksum;
  bool has_failed = false;  // One failure may be the network's, but two are the file's.
  for (int64_t bytes = 0; (bytes = FileSystem::Current().Read(file.get(), buffer)) != 0;) {
    if (bytes > 0) {
      checksum.Add(std::span(buffer).first(std::clamp<int64_t>(to_hash, 0, bytes)));
      to_hash -= bytes;
    } else if (errno == EIO) {
      if (std::exchange(has_failed, true)) return std::nullopt;
    } else if (errno != EINTR) {
      FailOnFile("read", path);
    }
  }
  return checksum.digest();
}

}  // namespace lapidary
