#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>

#include "util/io/file.h"
#include "util/io/json.h"

namespace lapidary {

// A JSONL file of objects, each with a "step" that is not below the one before.
class StepLog {
 public:
  // Keeps the lines of the first `steps_done` steps, and shows them to `recall`. Later ones are
  // about to be run again.
  StepLog(const std::filesystem::path& path, int64_t steps_done,
          const std::function<void(const Json&)>& recall);

  void Append(const Json& record) { file_.Write(ToJsonLine(record)); }
  void Sync() { file_.Sync(); }

 private:
  AppendFile file_;
};

}  // namespace lapidary
