#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "util/io/file.h"
#include "util/io/json.h"

namespace lapidary {

// A new TensorBoard event file in `folder`. It tells TensorBoard to forget what earlier files there
// have from `first_step` on.
class EventLog {
 public:
  EventLog(const std::filesystem::path& folder, int64_t first_step);

  // Each number of the object is a scalar, and each string a text, under its key.
  void Append(int64_t step, const Json& values);

 private:
  AppendFile file_;
};

// A record of TensorFlow's: the length and the data, each followed by its masked CRC-32C.
std::string FrameRecord(std::string_view data);

}  // namespace lapidary
