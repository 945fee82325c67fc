#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "util/records/columns.h"
#include "util/records/raw_record.h"
#include "util/records/text_reader.h"

namespace lapidary {

// As many as a spreadsheet has.
inline constexpr size_t kMaxCells = 16384;

// One row of a CSV or TSV file.
struct TableRow {
  std::vector<std::string> cells;  // Without their quotes, and with LF for each line break.
  size_t end = 0;                  // The offset of the next row.
  int64_t lines = 1;
  // A cell starts with a quote that does not close where a cell ends. It was read as it stands.
  bool has_stray_quote = false;
  // It was cut off at `max_bytes`, or at kMaxCells.
  bool is_cut = false;
  // Every separator is followed by a space, as when typed by hand.
  bool is_spaced = true;
  // For each cell.
  std::vector<bool> is_quoted;

  int64_t FilledCells() const;
};

// Reads the row that starts `offset` bytes into the unread text, and leaves it unread.
TableRow ParseTableRow(TextReader& text, size_t offset, char separator, size_t max_bytes);

// Streams the rows of a CSV or TSV file, or of a sheet, as JSON objects with a string for each
// named column. It finds the separator and the header, and passes over blank rows and repeats of
// the header.
class TableReader : public RecordReader {
 public:
  // `sheet` counts from 1 in a workbook, and is otherwise 0.
  TableReader(const std::filesystem::path& path, const ColumnOptions& options, int32_t sheet = 0);

  std::optional<RawRecord> Next() override;
  int64_t title_rows() const override { return title_rows_; }
  int64_t blank_rows() const override { return blank_rows_; }
  char separator() const { return separator_; }
  // In a first line such as "sep=;".
  bool declares_separator() const { return declares_separator_; }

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
  bool declares_separator_ = false;
  int64_t line_ = 1;
  int64_t title_rows_ = 0;
  int64_t blank_rows_ = 0;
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
