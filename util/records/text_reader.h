#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "util/error.h"
#include "util/io/decoding.h"
#include "util/io/file.h"

namespace lapidary {

inline constexpr std::string_view kWhitespace = " \t\r\n";

inline bool IsBlank(std::string_view text) {
  return text.find_first_not_of(kWhitespace) == std::string_view::npos;
}

// A fault in one stretch of a file. The reader has moved past it, and can go on.
class BadItem : public Error {
 public:
  using Error::Error;
};

// As a TextReader reads them, without their newlines.
void ForEachLine(const std::filesystem::path& path,
                 const std::function<void(std::string_view)>& visit);
std::vector<std::string> ReadLines(const std::filesystem::path& path);

// Streams a text file of any size as UTF-8, with LF for CRLF. A returned view lasts until the next
// call.
class TextReader {
 public:
  static constexpr int kEnd = -1;

  explicit TextReader(const std::filesystem::path& path);
  // `path` is for messages.
  TextReader(std::filesystem::path path, std::unique_ptr<ByteStream> utf8);

  // The next `bytes` bytes, rounded up to a whole character; fewer only at the end of the file.
  std::string_view Peek(size_t bytes);
  // Moves past the same, and throws BadItem if they are not valid UTF-8.
  std::string_view Read(size_t bytes);

  // The byte that lies `offset` past the next unread one, or kEnd.
  int ByteAt(size_t offset) {
    if (offset >= end_ - next_ && Peek(offset + 1).size() <= offset) return kEnd;
    return static_cast<uint8_t>(buffer_[next_ + offset]);
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::string_view Ready() const { return std::string_view(buffer_).substr(next_, end_ - next_); }
  // Reads another block, and returns false if the file had already ended.
  bool Fill();
  void Advance(std::string_view text);

  std::filesystem::path path_;
  std::unique_ptr<ByteStream> stream_;
  bool ended_ = false;
  // [next_, end_) is unread. What follows may be half a character or half a CRLF.
  std::string buffer_;
  size_t next_ = 0;
  size_t end_ = 0;
  // The position in the file of next_, counted from 0.
  int64_t line_ = 0;
  size_t column_ = 0;
};

}  // namespace lapidary
