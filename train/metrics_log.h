#pragma once

#include <cstdint>
#include <filesystem>

#include "train/learner.h"
#include "util/io/file.h"
#include "util/io/json.h"

namespace lapidary {

// metrics.jsonl: a line for each step. It holds no times, so equal runs give equal files.
class MetricsLog {
 public:
  // Keeps the lines of the first `steps_done` steps. Later ones are about to be run again.
  MetricsLog(const std::filesystem::path& path, int64_t steps_done);

  void Append(int64_t step, const StepResult& result, double learning_rate, const Json& measured);
  // Call before a checkpoint, so that the log is never behind it.
  void Sync();

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

}  // namespace lapidary
