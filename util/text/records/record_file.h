#pragma once

#include <filesystem>
#include <functional>

#include "util/text/records/columns.h"
#include "util/text/records/raw_record.h"

namespace lapidary {

// Calls use(record) for each in a JSON file or a table, until that returns false.
void ForEachRecord(const std::filesystem::path& path, bool is_table, const ColumnOptions& columns,
                   const std::function<bool(const RawRecord&)>& use);

}  // namespace lapidary
