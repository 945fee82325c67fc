#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "util/format.h"

namespace lapidary {

inline constexpr size_t kMaxRecordBytes = size_t{64} << 20;

// Where a record starts in its file. Both count from 1.
struct RecordPlace {
  int64_t line = 0;
  int64_t number = 0;  // Zero unless an earlier record starts on the same line.

  std::string In(const std::filesystem::path& path) const {
    return Format("{} line {}", path.string(), line) +
           (number > 0 ? Format(", record {}", number) : "");
  }
};

// A JSON object that is not yet parsed, so that another thread can do that.
struct RawRecord {
  std::string_view json;
  RecordPlace place;
};

}  // namespace lapidary
