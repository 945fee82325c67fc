#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "util/hash.h"

namespace lapidary {

// A hash of all but the file's last `unhashed_bytes`, or nothing if its disk cannot read it. Call
// this before the file is mapped, where a bad sector would end the process.
std::optional<uint64_t> ChecksumOfFile(const std::filesystem::path& path,
                                       int64_t unhashed_bytes = 0);

// Gives the same hash for bytes that come in pieces of any size.
class StreamChecksum {
 public:
  void Add(std::span<const std::byte> bytes);
  uint64_t digest() const { return Hasher(hasher_).Add(block_).digest(); }

 private:
  Hasher hasher_;
  std::vector<std::byte> block_;
};

}  // namespace lapidary
