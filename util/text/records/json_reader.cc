#include "util/text/records/json_reader.h"

#include <algorithm>
#include <utility>

#include "util/error.h"
#include "util/text/records/columns.h"

namespace lapidary {

std::optional<RawRecord> JsonReader::Next() {
  if (!SkipToObject()) return std::nullopt;
  ++records_;
  const bool shares_line = std::exchange(last_record_line_, line_) == line_;
  const RawRecord record = {.json = text_.Read(ObjectBytes()),
                            .place = {.line = line_, .number = shares_line ? records_ : 0}};
  line_ += std::ranges::count(record.json, '\n');
  return record;
}

bool JsonReader::SkipToObject() {
  for (std::string_view next; (next = text_.Peek(1)) != "{"; text_.Read(1)) {
    if (next.empty()) {
      Require(!in_array_, "{} ends at line {} before its array is closed; was it cut short?",
              text_.path().string(), line_);
      return false;
    }
    if (next == "\n") {
      ++line_;
    } else if (next == (in_array_ ? "]" : "[")) {
      in_array_ = !in_array_;
    } else if (next.find_first_of(" \t\r,") != 0 && next != kByteOrderMark) {
      const std::string_view rest = text_.Peek(30);
      Fail(R"({} line {}: a record must be a JSON object, {{"name": ...}}, but this starts {})",
           text_.path().string(), line_, QuoteName(rest.substr(0, rest.find('\n'))));
    }
  }
  return true;
}

size_t JsonReader::ObjectBytes() {
  int64_t depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < kMaxRecordBytes; ++at) {
    const int byte = text_.ByteAt(at);
    if (byte == TextReader::kEnd || (in_string && byte == '\n')) return at + 1;
    if (byte == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (byte == '\\') ++at;
    } else if (byte == '{') {
      ++depth;
    } else if (byte == '}' && --depth == 0) {
      return at + 1;
    }
  }
  Fail("{} line {}: the record lacks its closing brace, or is longer than the limit of {} MiB",
       text_.path().string(), line_, kMaxRecordBytes >> 20);
}

}  // namespace lapidary
