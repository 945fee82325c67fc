#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "util/records/raw_record.h"
#include "util/records/text_reader.h"

namespace lapidary {

// Streams the objects of a JSONL file or of a JSON array, however they are spread over lines. It
// only finds where each ends: a fault inside one is left for the parser to name.
class JsonReader : public RecordReader {
 public:
  explicit JsonReader(const std::filesystem::path& path) : text_(path) {}

  std::optional<RawRecord> Next() override;
  bool in_array() const { return in_array_; }

 private:
  bool SkipToObject();
  [[noreturn]] void RefuseLine();
  size_t ObjectBytes();

  TextReader text_;
  bool in_array_ = false;
  bool in_lines_ = false;  // The last record took one line, outside an array.
  int64_t line_ = 1;
  int64_t records_ = 0;
  int64_t last_record_line_ = 0;
};

}  // namespace lapidary
