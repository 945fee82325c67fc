#pragma once

#include <cstdint>
#include <optional>

#include "train/data/data_files.h"
#include "util/text/records/json_reader.h"
#include "util/text/records/table_reader.h"

namespace lapidary {

// Reads either kind of file of records.
class RecordReader {
 public:
  RecordReader(const DataFile& file, const ColumnOptions& columns) {
    if (file.format == DataFormat::kTable) {
      table_.emplace(file.path, columns);
    } else {
      json_.emplace(file.path);
    }
  }

  std::optional<RawRecord> Next() { return table_ ? table_->Next() : json_->Next(); }
  int64_t title_rows() const { return table_ ? table_->title_rows() : 0; }

 private:
  std::optional<JsonReader> json_;
  std::optional<TableReader> table_;
};

}  // namespace lapidary
