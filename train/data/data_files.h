#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "util/text/records/columns.h"

namespace lapidary {

// Marks a folder as the output of a run.
inline constexpr const char* kRunFile = "lapidary_run.json";

enum class DataFormat : uint8_t { kRunningText, kJson, kTable };

struct DataFile {
  std::filesystem::path path;
  DataFormat format;
};

// The files that `paths` name and that their folders hold, each once, in a fixed order. Nothing in
// `run_folder` (which may be empty) is read, and folders yield neither other runs nor the files in
// `taken`.
std::vector<DataFile> FindDataFiles(const std::vector<std::filesystem::path>& paths,
                                    const std::filesystem::path& run_folder,
                                    const ColumnOptions& columns,
                                    const std::vector<DataFile>& taken = {});

}  // namespace lapidary
