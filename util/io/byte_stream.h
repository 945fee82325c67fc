#pragma once

#include <cstddef>
#include <span>

namespace lapidary {

// Bytes that are read once, from first to last.
class ByteStream {
 public:
  ByteStream() = default;
  virtual ~ByteStream() = default;
  ByteStream(const ByteStream&) = delete;
  ByteStream& operator=(const ByteStream&) = delete;

  // Fills `buffer`, and returns how much of it: less than all only at the end of the stream.
  virtual size_t Read(std::span<char> buffer) = 0;
};

}  // namespace lapidary
