#include "train/metrics_log.h"

#include <fcntl.h>
#include <unistd.h>

namespace lapidary {
namespace {

size_t SizeOfLines(std::string_view text, int64_t lines) {
  size_t size = 0;
  for (; lines > 0; --lines) {
    const size_t newline = text.find('\n', size);
    if (newline == std::string_view::npos) break;
    size = newline + 1;
  }
  return size;
}

}  // namespace

MetricsLog::MetricsLog(const std::filesystem::path& path, int64_t steps_done)
    : path_(path), file_(path, O_WRONLY | O_CREAT | O_APPEND) {
  const size_t kept = SizeOfLines(MappedFile(path).text(), steps_done);
  if (ftruncate(file_.get(), static_cast<off_t>(kept)) != 0) FailOnFile("write", path_);
}

void MetricsLog::Append(int64_t step, const StepResult& result, double learning_rate,
                        const Json& measured) {
  Json record = {{"step", step},
                 {"loss", result.loss},
                 {"grad_norm", result.grad_norm},
                 {"lr", learning_rate},
                 {"tokens", result.tokens}};
  record.update(measured);
  const std::string line = ToJsonLine(record);
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t written = write(file_.get(), rest.data(), rest.size());
    if (written < 0) FailOnFile("write", path_);
    rest.remove_prefix(written);
  }
}

void MetricsLog::Sync() {
  if (fsync(file_.get()) != 0) FailOnFile("write", path_);
}

}  // namespace lapidary
