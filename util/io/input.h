#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

// The files that users name as input, among which may be pipes.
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

// Whether it names some of the current job's `held_records`.
bool IsHeld(const std::filesystem::path& path);
// True for a named pipe, for standard input as "-" or "/dev/stdin", and for held records.
bool IsPipe(const std::filesystem::path& path);

// Where the content of `path` can be opened any number of times. That is `path` itself, except that
// held records are where their caller says, and a pipe is first copied to a temporary file, which
// has no name and ends with the job.
std::filesystem::path Rereadable(const std::filesystem::path& path);

// The bytes as they are stored.
std::unique_ptr<ByteStream> OpenInput(const std::filesystem::path& path);

}  // namespace lapidary
