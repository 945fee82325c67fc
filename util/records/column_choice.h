#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "util/records/columns.h"

// Which of a table's columns are worth reading.
namespace lapidary {

// Whether a shape may use the column, or the user has named it.
bool MayBeUsed(std::string_view name, const ColumnOptions& options);

// All of an ordinary table. Of a very wide one, those that may be used, and enough of the rest for
// a message to name.
std::vector<bool> ChooseColumns(std::span<const std::string> names, const ColumnOptions& options);

}  // namespace lapidary
