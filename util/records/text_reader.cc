#include "util/records/text_reader.h"

#include <algorithm>
#include <utility>

#include "util/records/raw_record.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

constexpr size_t kBlockBytes = size_t{64} << 10;

void ReplaceCrlf(std::string& text, size_t from) {
  size_t kept = text.find('\r', from);
  if (kept == std::string::npos) return;
  for (size_t index = kept; index < text.size(); ++index) {
    if (text[index] != '\r' || text[index + 1] != '\n') text[kept++] = text[index];
  }
  text.resize(kept);
}

}  // namespace

TextReader::TextReader(const std::filesystem::path& path) : TextReader(path, OpenDecoded(path)) {}

TextReader::TextReader(std::filesystem::path path, std::unique_ptr<ByteStream> utf8)
    : path_(std::move(path)), stream_(std::move(utf8)) {}

bool TextReader::Fill() {
  if (ended_) return false;
  buffer_.erase(0, next_);
  end_ -= next_;
  next_ = 0;
  const size_t kept = buffer_.size();
  buffer_.resize(kept + kBlockBytes);
  const size_t count = stream_->Read(std::span(buffer_).subspan(kept));
  buffer_.resize(kept + count);
  ended_ = count < kBlockBytes;
  ReplaceCrlf(buffer_, end_);
  end_ = ended_ ? buffer_.size() : CharacterStart(buffer_, buffer_.size() - 1);
  return true;
}

void TextReader::Advance(std::string_view text) {
  next_ += text.size();
  line_ += std::ranges::count(text, '\n');
  const size_t newline = text.rfind('\n');
  column_ = newline == std::string_view::npos ? column_ + text.size() : text.size() - newline - 1;
}

std::string_view TextReader::Peek(size_t bytes) {
  while (Ready().size() < bytes && Fill()) {
  }
  // A stray byte after a line break belongs to the next line.
  const std::string_view text = Ready().substr(0, bytes);
  const bool is_whole = text.empty() || static_cast<uint8_t>(text.back()) < 0x80;
  return is_whole ? text : WholeCharacters(Ready(), bytes);
}

std::string_view TextReader::Read(size_t bytes) {
  const std::string_view text = Peek(bytes);
  const size_t fault = FindInvalidUtf8(text);
  Advance(text.substr(0, fault));
  if (fault == std::string_view::npos) return text;
  const std::string place = Format("line {}, byte {}", line_ + 1, column_ + 1);
  Advance(text.substr(fault));
  Fail<BadItem>(
      "{} {}: 0x{:02X} is not valid UTF-8; save the file as UTF-8, or convert it with iconv",
      path_.string(), place, static_cast<uint8_t>(text[fault]));
}

void ForEachLine(const std::filesystem::path& path,
                 const std::function<void(std::string_view)>& visit) {
  TextReader reader(path);
  for (int64_t line = 1; reader.ByteAt(0) != TextReader::kEnd; ++line) {
    size_t size = 0;
    for (int byte = 0;
         (byte = reader.ByteAt(size)) != TextReader::kEnd && byte != '\n' && byte != '\r';) {
      if (++size > kMaxRecordBytes)
        Fail("{} line {} is longer than {} MiB", path.string(), line, kMaxRecordBytes >> 20);
    }
    visit(reader.Read(size));
    reader.Read(1);
  }
}

std::vector<std::string> ReadLines(const std::filesystem::path& path) {
  std::vector<std::string> lines;
  ForEachLine(path, [&](std::string_view line) { lines.emplace_back(line); });
  return lines;
}

}  // namespace lapidary
