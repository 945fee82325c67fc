#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "util/io/file.h"

namespace lapidary {

inline constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
inline constexpr std::string_view kWhitespace = " \t\r\n";

inline bool IsBlank(std::string_view text) {
  return text.find_first_not_of(kWhitespace) == std::string_view::npos;
}

// Whether the file has a zero byte near its start, as UTF-16, archives and most other formats do.
bool IsBinaryFile(const std::filesystem::path& path);

// As a TextReader reads them, without their newlines.
std::vector<std::string> ReadLines(const std::filesystem::path& path);

// Streams a UTF-8 file of any size. A byte-order mark is dropped, CRLF becomes LF, and invalid
// UTF-8 is an error. A returned view lasts until the next call.
class TextReader {
 public:
  static constexpr int kEnd = -1;

  explicit TextReader(const std::filesystem::path& path);

  // The next `bytes` bytes, rounded up to a whole character; fewer only at the end of the file.
  std::string_view Peek(size_t bytes);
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
  void Check(std::string_view text);

  std::filesystem::path path_;
  Descriptor file_;
  bool started_ = false;
  bool ended_ = false;
  // [next_, end_) is checked and unread. What follows may be half a character or half a CRLF.
  std::string buffer_;
  size_t next_ = 0;
  size_t end_ = 0;
  // The position in the file of end_.
  int64_t checked_lines_ = 0;
  size_t checked_column_ = 0;
};

}  // namespace lapidary
