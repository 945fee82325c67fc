#include "train/watch/step_log.h"

namespace lapidary {
namespace {

// Returns the bytes to keep. A line that cannot be read does not cost those after it.
int64_t Recall(const std::filesystem::path& path, int64_t steps_done,
               const std::function<void(const Json&)>& recall) {
  if (!std::filesystem::exists(path)) return 0;
  const MappedFile file(path);
  const std::string_view text = file.text();
  size_t kept = 0;
  for (size_t start = 0, end = 0; (end = text.find('\n', start)) != std::string_view::npos;
       start = end + 1) {
    const Json record =
        Json::parse(text.substr(start, end - start), nullptr, /*allow_exceptions=*/false);
    if (!record.contains("step") || !record["step"].is_number_integer()) continue;
    if (record["step"] > steps_done) break;
    recall(record);
    kept = end + 1;
  }
  return static_cast<int64_t>(kept);
}

}  // namespace

StepLog::StepLog(const std::filesystem::path& path, int64_t steps_done,
                 const std::function<void(const Json&)>& recall)
    : file_(path, Recall(path, steps_done, recall)) {}

}  // namespace lapidary
