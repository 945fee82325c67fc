#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "util/io/file.h"
#include "util/io/json.h"

namespace lapidary {

// How a CSV file is saved. Of this, a TSV file has only the mark.
struct TableStyle {
  // Spreadsheets use semicolons where numbers have a decimal comma, so with them they get one.
  char separator = ',';
  bool declares_separator = false;   // In a first line such as "sep=;".
  bool has_byte_order_mark = false;  // Without it, Excel takes UTF-8 for a legacy encoding.
};

// Writes rows, one at a time, to a file that appears whole at Commit(): a table if it is named .csv
// or .tsv, and otherwise JSON lines.
//
// A table has a header and just the given columns. A cell is empty for a null or a missing key, and
// holds JSON for a list or an object. Text that a spreadsheet would run as a formula gets an
// apostrophe before it. JSON lines hold each row as it is, whatever the columns.
class RowWriter {
 public:
  // Throws a UsageError if the name promises a format that it cannot write.
  RowWriter(const std::filesystem::path& path, std::vector<std::string> columns,
            const TableStyle& style = {});

  void Write(const OrderedJson& row);
  void Commit() { file_.Commit(); }

  // What parts the cells of a file with this name. JSON lines have none. Throws as the constructor
  // does, so it also checks a name before any work is done.
  static std::optional<char> SeparatorFor(const std::filesystem::path& path);

 private:
  void WriteCells(const std::vector<std::string>& cells, char separator);

  std::optional<char> separator_;
  std::vector<std::string> columns_;
  AtomicFile file_;
};

}  // namespace lapidary
