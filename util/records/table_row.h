#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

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

}  // namespace lapidary
