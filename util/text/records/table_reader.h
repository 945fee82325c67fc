#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "util/text/records/columns.h"
#include "util/text/records/raw_record.h"
#include "util/text/records/table_row.h"
#include "util/text/text_reader.h"

namespace lapidary {

// Streams the rows of a CSV or TSV file as JSON objects, with a string for each named column. It
// finds the separator and the header, and passes over blank rows and repeats of the header.
class TableReader {
 public:
  TableReader(const std::filesystem::path& path, const ColumnOptions& options);

  // The view lasts until the next call.
  std::optional<RawRecord> Next();
  // The rows with content above the header, such as a title.
  int64_t title_rows() const { return title_rows_; }

 private:
  void ReadHeader(const ColumnOptions& options);
  void Skip(const TableRow& row);
  void Check(const TableRow& row);
  bool ReadsAlsoWithoutQuotes(const TableRow& row);
  bool RepeatsHeader(const TableRow& row) const;
  void WriteJson(const TableRow& row);

  TextReader text_;
  char separator_ = ',';
  int64_t line_ = 1;
  int64_t title_rows_ = 0;
  TableRow header_;
  std::vector<std::string> names_;  // Normal, and up to the last that is not empty.
  std::vector<std::string> keys_;   // The same as written, as JSON strings.
  std::string json_;
};

// Whether the header of a known shape is among the file's first rows.
bool HasKnownHeader(const std::filesystem::path& path, const ColumnOptions& options);
// Whether it is the very first, has several columns, and a row of as many follows.
bool StartsLikeTable(const std::filesystem::path& path, const ColumnOptions& options);

}  // namespace lapidary
