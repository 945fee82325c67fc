#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "util/format.h"
#include "util/io/input.h"

namespace lapidary {

inline constexpr size_t kMaxRecordBytes = size_t{64} << 20;

// Where a record starts in its file. All count from 1.
struct RecordPlace {
  int64_t line = 0;     // Or the row.
  int64_t number = 0;   // Zero unless an earlier record starts on the same line.
  int32_t sheet = 0;    // Zero outside a workbook.
  bool is_row = false;  // The file has rows, and no lines.

  std::string In(const std::filesystem::path& path) const {
    if (sheet > 0) return Format("{} sheet {} row {}", path.string(), sheet, line);
    return Format("{} {} {}", path.string(), is_row || IsHeld(path) ? "row" : "line", line) +
           (number > 0 ? Format(", record {}", number) : "");
  }
};

// A JSON object that is not yet parsed, so that another thread can do that.
struct RawRecord {
  std::string_view json;
  RecordPlace place;
};

// Streams the records of a file, whatever its format.
class RecordReader {
 public:
  RecordReader() = default;
  virtual ~RecordReader() = default;
  RecordReader(const RecordReader&) = delete;
  RecordReader& operator=(const RecordReader&) = delete;

  // The view lasts until the next call. After a BadItem, that call gives the record that follows.
  virtual std::optional<RawRecord> Next() = 0;
  // The rows with content above a table's header, such as a title.
  virtual int64_t title_rows() const { return 0; }
  // The blank rows of a table that have been passed over so far.
  virtual int64_t blank_rows() const { return 0; }
};

}  // namespace lapidary
