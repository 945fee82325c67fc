#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include "util/records/columns.h"
#include "util/records/modules/module.h"
#include "util/records/raw_record.h"

// Parquet, Arrow and .xlsx files, by way of the modules that read them.
namespace lapidary {

std::unique_ptr<RecordReader> OpenArrow(const std::filesystem::path& path, bool is_parquet,
                                        const ColumnOptions& columns, bool names_labels);

std::vector<Sheet> ListSheets(const std::filesystem::path& path);
// As CSV. `sheet` counts from 1.
std::unique_ptr<ByteStream> OpenSheet(const std::filesystem::path& path, int32_t sheet);

}  // namespace lapidary
