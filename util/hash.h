#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

namespace lapidary {

// A 64-bit fingerprint of a sequence of values, which is the same in every process and build.
class Hasher {
 public:
  Hasher& Add(std::span<const std::byte> bytes);
  // The same, and calls `done` with each few megabytes once they have been read.
  Hasher& Add(std::span<const std::byte> bytes,
              const std::function<void(std::span<const std::byte>)>& done);
  Hasher& Add(std::string_view text) { return Add(std::as_bytes(std::span(text))); }
  Hasher& Add(uint64_t number) { return Add(std::as_bytes(std::span(&number, 1))); }

  uint64_t digest() const { return digest_; }

 private:
  uint64_t digest_ = 0;
};

}  // namespace lapidary
