#include "util/io/input.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <vector>

#include "util/format.h"
#include "util/io/file.h"
#include "util/io/temporary_folders.h"
#include "util/job.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

bool IsStandardInput(const fs::path& path) { return path == "-" || path == "/dev/stdin"; }

size_t ReadFully(int descriptor, std::span<char> buffer, const fs::path& path) {
  size_t filled = 0;
  while (filled < buffer.size()) {
    const ssize_t count = read(descriptor, &buffer[filled], buffer.size() - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) FailOnFile("read", path);
    if (count > 0) filled += count;
  }
  return filled;
}

class FileStream : public ByteStream {
 public:
  explicit FileStream(const fs::path& path) : path_(path), file_(Rereadable(path), O_RDONLY) {}

  size_t Read(std::span<char> buffer) override { return ReadFully(file_.get(), buffer, path_); }

 private:
  fs::path path_;
  Descriptor file_;
};

std::unique_ptr<Descriptor> CopyPipe(const fs::path& path) {
  std::optional<AppendFile> writer;
  std::unique_ptr<Descriptor> copy;
  {
    const ScratchFolder folder;  // Gone before the first byte, so that a kill leaves nothing.
    writer.emplace(folder.path() / "input", 0);
    copy = std::make_unique<Descriptor>(folder.path() / "input", O_RDONLY);
  }
  std::optional<Descriptor> pipe;
  const int source = IsStandardInput(path) ? STDIN_FILENO : pipe.emplace(path, O_RDONLY).get();
  std::vector<char> block(size_t{64} << 10);
  while (const size_t count = ReadFully(source, block, path)) writer->Write({block.data(), count});
  return copy;
}

}  // namespace

bool IsHeld(const fs::path& path) {
  return Job::Current() != nullptr && Job::Current()->callbacks().held_records.contains(path);
}

bool IsPipe(const fs::path& path) {
  std::error_code unknown;
  return IsStandardInput(path) || IsHeld(path) || fs::is_fifo(path, unknown);
}

fs::path Rereadable(const fs::path& path) {
  if (!IsPipe(path)) return path;
  if (IsHeld(path)) return Job::Current()->callbacks().held_records.at(path);
  // A later job may find other data in a pipe of the same name.
  static Job outside_any({});
  Job& job = Job::Current() != nullptr ? *Job::Current() : outside_any;
  const std::shared_ptr<void> copy =
      job.Keep(IsStandardInput(path) ? "-" : path, [&] { return CopyPipe(path); });
  return Format("/proc/self/fd/{}", static_cast<Descriptor*>(copy.get())->get());
}

std::unique_ptr<ByteStream> OpenInput(const fs::path& path) {
  return std::make_unique<FileStream>(path);
}

}  // namespace lapidary
