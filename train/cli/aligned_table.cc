#include "train/cli/aligned_table.h"

#include <algorithm>

#include "util/log.h"
#include "util/utf8.h"

namespace lapidary {

std::string AlignedTable(std::vector<std::vector<std::string>> rows) {
  std::vector<int64_t> widths;
  for (std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t column = 0; column < row.size(); ++column) {
      row[column] = ForTerminal(row[column]);
      widths[column] = std::max(widths[column], CountCharacters(row[column]));
    }
  }
  std::string table;
  for (const std::vector<std::string>& row : rows) {
    for (size_t column = 0; column + 1 < row.size(); ++column)
      table += row[column] + std::string(widths[column] - CountCharacters(row[column]) + 2, ' ');
    table += row.back() + '\n';
  }
  return table;
}

}  // namespace lapidary
