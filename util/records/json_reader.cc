#include "util/records/json_reader.h"

#include <algorithm>
#include <utility>

#include "util/error.h"
#include "util/records/columns.h"

namespace lapidary {

std::optional<RawRecord> JsonReader::Next() {
  if (!SkipToObject()) return std::nullopt;
  ++records_;
  const bool shares_line = std::exchange(last_record_line_, line_) == line_;
  const RecordPlace place = {.line = line_, .number = shares_line ? records_ : 0};
  const size_t bytes = ObjectBytes();
  const int64_t breaks = std::ranges::count(text_.Peek(bytes), '\n');
  line_ += breaks;
  in_lines_ = breaks == 0 && !in_array_;
  return RawRecord{.json = text_.Read(bytes), .place = place};
}

bool JsonReader::SkipToObject() {
  for (size_t skipped = 0; skipped < kMaxRecordBytes; ++skipped) {
    const std::string_view next = text_.Peek(1);
    if (next == "{") return true;
    if (next.empty()) {
      Require<BadItem>(!std::exchange(in_array_, false),
                       "{} ends at line {} before its array is closed; was it cut short?",
                       text_.path().string(), line_);
      return false;
    }
    if (next == "\n") {
      ++line_;
    } else if (next == (in_array_ ? "]" : "[")) {
      in_array_ = !in_array_;
    } else if (next.find_first_of(" \t\r,") != 0 && next != kByteOrderMark) {
      RefuseLine();
    }
    text_.Read(1);
  }
  Fail("{} line {}: there is no record within the limit of {} MiB", text_.path().string(), line_,
       kMaxRecordBytes >> 20);
}

void JsonReader::RefuseLine() {
  // In an array, which may be all one line, the next item may be good.
  const uint8_t stop = in_array_ ? '{' : '\n';
  size_t size = 0;
  for (int byte = 0; (byte = text_.ByteAt(size)) != TextReader::kEnd && byte != '\n' &&
                     byte != stop && size < kMaxRecordBytes;) {
    ++size;
  }
  Fail<BadItem>(
      R"({} line {}: a record must be a JSON object, {{"name": ...}}, but this starts {})",
      text_.path().string(), line_, QuoteName(text_.Read(size)));
}

size_t JsonReader::ObjectBytes() {
  int64_t depth = 0;
  bool in_string = false;
  // Before the first line that starts like a record. An object that never closes ends there.
  std::optional<size_t> before_next;
  for (size_t at = 0; at < kMaxRecordBytes; ++at) {
    const int byte = text_.ByteAt(at);
    if (byte == TextReader::kEnd || (in_string && byte == '\n'))
      return before_next.value_or(at + 1);
    if (byte == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (byte == '\\' && text_.ByteAt(at + 1) != '\n') ++at;
    } else if (byte == '{') {
      ++depth;
    } else if (byte == '}' && --depth == 0) {
      return at + 1;
    } else if (byte == '\n' && !before_next && text_.ByteAt(at + 1) == '{') {
      if (in_lines_) return at;
      before_next = at;
    }
  }
  if (before_next && !in_array_) return *before_next;
  Fail("{} line {}: the record lacks its closing brace, or is longer than the limit of {} MiB",
       text_.path().string(), line_, kMaxRecordBytes >> 20);
}

}  // namespace lapidary
