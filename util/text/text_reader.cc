#include "util/text/text_reader.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "util/error.h"
#include "util/text/records/raw_record.h"
#include "util/text/utf8.h"

namespace lapidary {
namespace {

constexpr size_t kBlockBytes = size_t{64} << 10;

// Returns false at the end of the file.
bool AppendBlock(const Descriptor& file, const std::filesystem::path& path, std::string& buffer) {
  const size_t size = buffer.size();
  buffer.resize(size + kBlockBytes);
  const ssize_t count = read(file.get(), &buffer[size], kBlockBytes);
  if (count < 0) FailOnFile("read", path);
  buffer.resize(size + count);
  return count > 0;
}

void ReplaceCrlf(std::string& text, size_t from) {
  size_t kept = text.find('\r', from);
  if (kept == std::string::npos) return;
  for (size_t index = kept; index < text.size(); ++index) {
    if (text[index] != '\r' || text[index + 1] != '\n') text[kept++] = text[index];
  }
  text.resize(kept);
}

}  // namespace

bool IsBinaryFile(const std::filesystem::path& path) {
  std::string start;
  AppendBlock(Descriptor(path, O_RDONLY), path, start);
  return start.find('\0') != std::string::npos;
}

TextReader::TextReader(const std::filesystem::path& path) : path_(path), file_(path, O_RDONLY) {}

bool TextReader::Fill() {
  if (ended_) return false;
  buffer_.erase(0, next_);
  end_ -= next_;
  next_ = 0;
  ended_ = !AppendBlock(file_, path_, buffer_);
  if (!started_ && buffer_.starts_with(kByteOrderMark)) buffer_.erase(0, kByteOrderMark.size());
  started_ = true;
  ReplaceCrlf(buffer_, end_);

  std::string_view added = std::string_view(buffer_).substr(end_);
  if (!ended_ && !added.empty()) added = added.substr(0, CharacterStart(added, added.size() - 1));
  Check(added);
  end_ += added.size();
  return true;
}

void TextReader::Check(std::string_view text) {
  const std::string_view valid = text.substr(0, FindInvalidUtf8(text));
  checked_lines_ += std::ranges::count(valid, '\n');
  const size_t newline = valid.rfind('\n');
  checked_column_ = newline == std::string_view::npos ? checked_column_ + valid.size()
                                                      : valid.size() - newline - 1;
  if (valid.size() == text.size()) return;
  Fail(
      "{} line {}, byte {}: 0x{:02X} is not valid UTF-8; save the file as UTF-8, or convert it "
      "with iconv",
      path_.string(), checked_lines_ + 1, checked_column_ + 1,
      static_cast<uint8_t>(text[valid.size()]));
}

std::string_view TextReader::Peek(size_t bytes) {
  while (Ready().size() < bytes && Fill()) {
  }
  return WholeCharacters(Ready(), bytes);
}

std::string_view TextReader::Read(size_t bytes) {
  const std::string_view text = Peek(bytes);
  next_ += text.size();
  return text;
}

std::vector<std::string> ReadLines(const std::filesystem::path& path) {
  TextReader reader(path);
  std::vector<std::string> lines;
  while (reader.ByteAt(0) != TextReader::kEnd) {
    size_t size = 0;
    for (int byte = 0;
         (byte = reader.ByteAt(size)) != TextReader::kEnd && byte != '\n' && byte != '\r';) {
      if (++size > kMaxRecordBytes)
        Fail("{} line {} is longer than {} MiB", path.string(), lines.size() + 1,
             kMaxRecordBytes >> 20);
    }
    lines.emplace_back(reader.Read(size));
    reader.Read(1);
  }
  return lines;
}

}  // namespace lapidary
