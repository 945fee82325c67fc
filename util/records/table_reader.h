#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "util/records/columns.h"
#include "util/records/raw_record.h"
#include "util/records/table_row.h"
#include "util/records/text_reader.h"

namespace lapidary {

// Streams the rows of a CSV or TSV file, or of a sheet, as JSON objects with a string for each
// named column. It finds the separator and the header, and passes over blank rows and repeats of
// the header.
class TableReader : public RecordReader {
 public:
  // `sheet` counts from 1 in a workbook, and is otherwise 0.
  TableReader(const std::filesystem::path& path, const ColumnOptions& options, int32_t sheet = 0);

  std::optional<RawRecord> Next() override;
  int64_t title_rows() const override { return title_rows_; }

 private:
  void ReadHeader(const ColumnOptions& options);
  void Skip(const TableRow& row);
  std::string Here() const;
  // Empty if there is none.
  std::string FindFault(const TableRow& row);
  bool ReadsAlsoWithoutQuotes(const TableRow& row);
  bool RepeatsHeader(const TableRow& row, RecordPlace place) const;
  void WriteJson(const TableRow& row);

  TextReader text_;
  int32_t sheet_;
  bool keeps_blank_rows_;  // Among prompts, so that results keep the places of their rows.
  char separator_ = ',';
  int64_t line_ = 1;
  int64_t title_rows_ = 0;
  TableRow header_;
  std::vector<std::string> names_;  // Normal, and up to the last that is not empty.
  std::vector<std::string> keys_;   // As written, in JSON. Empty for a column that is left out.
  std::string json_;
};

// Whether the header of a known shape is among the file's first rows.
bool HasKnownHeader(const std::filesystem::path& path, const ColumnOptions& options, int32_t sheet);
// Whether it is the very first, has several columns, and a row of as many follows. Prose has
// commas, so where the file `may_be_prose`, only tabs count.
bool StartsLikeTable(const std::filesystem::path& path, const ColumnOptions& options,
                     bool may_be_prose);

}  // namespace lapidary
