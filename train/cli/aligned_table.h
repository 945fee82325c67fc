#pragma once

#include <string>
#include <vector>

namespace lapidary {

// A line for each row, with the cells in columns. They may hold any text.
std::string AlignedTable(std::vector<std::vector<std::string>> rows);

}  // namespace lapidary
