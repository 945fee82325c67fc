#include "util/records/document_reader.h"

#include <algorithm>
#include <utility>

#include "util/io/json.h"

namespace lapidary {

DocumentReader::DocumentReader(const std::filesystem::path& path, std::string separator)
    : text_(path), separator_(std::move(separator)) {}

size_t DocumentReader::FindSeparator(size_t limit) {
  for (size_t window = 4096;; window *= 2) {
    const std::string_view ahead = text_.Peek(window);
    const size_t found = std::min(ahead.find(separator_), ahead.size());
    if (found >= limit) {
      Fail("{} line {}: no document ends within the limit of {} MiB; check --document-separator",
           text_.path().string(), line_, kMaxRecordBytes >> 20);
    }
    if (found < ahead.size() || ahead.size() < window) return found;
  }
}

std::optional<RawRecord> DocumentReader::Next() {
  for (size_t skipped = 0; text_.ByteAt(0) != TextReader::kEnd;) {
    const size_t size = FindSeparator(kMaxRecordBytes - std::min(skipped, kMaxRecordBytes));
    const size_t whole = size + separator_.size();
    const int64_t first_line = line_;
    line_ += std::ranges::count(text_.Peek(whole), '\n');
    std::string_view document = text_.Read(whole).substr(0, size);
    skipped += whole;
    if (IsBlank(document)) continue;
    const size_t start = document.find_first_not_of("\r\n");
    document = document.substr(start, document.find_last_not_of("\r\n") + 1 - start);
    json_ = R"({"text":)" + Json(document).dump() + '}';
    return RawRecord{.json = json_, .place = {.line = first_line + static_cast<int64_t>(start)}};
  }
  return std::nullopt;
}

}  // namespace lapidary
