#pragma once

#include <cstdint>
#include <string_view>

#include "util/job.h"
#include "util/log.h"
#include "util/stopwatch.h"

namespace lapidary {

// Says every few seconds how far a pass over the data has come. A short pass says nothing. It ends
// the pass, by throwing, if the job is asked to stop.
class PassProgress {
 public:
  explicit PassProgress(std::string_view activity) : activity_(activity) {}

  void Advance(int64_t bytes) {
    constexpr double kIntervalSeconds = 5;
    constexpr int64_t kBytesBetweenAsks = 64 << 10;  // A callback may be slow beside a record.
    bytes_ += bytes;
    if (bytes_ >= next_ask_) {
      ThrowIfStopped();
      next_ask_ = bytes_ + kBytesBetweenAsks;
    }
    if (since_report_.Seconds() < kIntervalSeconds) return;
    Log("{}: {} so far", activity_, FormatBytes(bytes_));
    since_report_.Restart();
  }

 private:
  std::string_view activity_;
  int64_t bytes_ = 0;
  int64_t next_ask_ = 0;
  Stopwatch since_report_;
};

}  // namespace lapidary
