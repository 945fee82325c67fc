#include "util/hub/hub_download.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <vector>

#include "util/hub/hub_names.h"
#include "util/io/file.h"
#include "util/log.h"
#include "util/stopwatch.h"

namespace lapidary {
namespace {

constexpr std::string_view kDiskRemedy =
    "free some space, or set HF_HOME to a folder that has more";

// A terminal gets one line that is redrawn, and anything else an occasional new one.
class DownloadProgress {
 public:
  explicit DownloadProgress(const HubFile& file) : file_(file) {}
  ~DownloadProgress() {
    if (terminal_) std::fputs("\r\033[K", stderr);
  }
  DownloadProgress(const DownloadProgress&) = delete;
  DownloadProgress& operator=(const DownloadProgress&) = delete;

  void Add(int64_t position, int64_t count) {
    received_ += count;
    if (since_shown_.Seconds() < (terminal_ ? 0.2 : 30)) return;
    since_shown_.Restart();
    const double rate = static_cast<double>(received_) / since_start_.Seconds();
    const std::string line =
        Format("  {} of {}, {}/s, {} left", FormatBytes(position), FormatBytes(file_.size),
               FormatBytes(static_cast<int64_t>(rate)),
               FormatDuration(static_cast<double>(file_.size - position) / rate));
    std::fputs((terminal_ ? "\r" + line + "\033[K" : line + "\n").c_str(), stderr);
  }

 private:
  const HubFile& file_;
  bool terminal_ = isatty(STDERR_FILENO) == 1;
  int64_t received_ = 0;
  Stopwatch since_start_;
  Stopwatch since_shown_;
};

// Reads in pieces: a mapping would count the whole file towards the process's peak memory.
bool HasDigest(const std::filesystem::path& path, const HubFile& file) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> hash(EVP_MD_CTX_new(),
                                                                     EVP_MD_CTX_free);
  const bool in_git = IsSha1Digest(file.digest);
  Require(EVP_DigestInit_ex(hash.get(), in_git ? EVP_sha1() : EVP_sha256(), nullptr) == 1,
          "OpenSSL cannot compute the checksum of {}", file.name);
  if (in_git) {
    const std::string header = Format("blob {}", file.size);
    EVP_DigestUpdate(hash.get(), header.c_str(), header.size() + 1);  // With its final zero.
  }
  const Descriptor input(path, O_RDONLY);
  std::vector<char> buffer(1 << 18);
  while (const ssize_t count = read(input.get(), buffer.data(), buffer.size())) {
    if (count < 0) FailOnFile("read", path);
    EVP_DigestUpdate(hash.get(), buffer.data(), count);
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  EVP_DigestFinal_ex(hash.get(), digest.data(), &length);
  std::string text;
  for (unsigned i = 0; i < length; ++i) text += Format("{:02x}", digest[i]);
  return text == file.digest;
}

[[noreturn]] void FailOnWrite(const std::filesystem::path& path) {
  if (errno != ENOSPC && errno != EDQUOT) FailOnFile("write", path);
  Fail("the disk that holds {} is full: {}", path.parent_path().string(), kDiskRemedy);
}

// Fills `path` from `first_byte` on.
void Receive(HubClient& client, const HubFile& file, const std::filesystem::path& path,
             int64_t first_byte) {
  const Descriptor output(path, O_WRONLY | O_CREAT | (first_byte == 0 ? O_TRUNC : 0));
  std::error_code unknown;  // Then the space reads as the largest number.
  const uintmax_t available = std::filesystem::space(path, unknown).available;
  Require(static_cast<uintmax_t>(file.size - first_byte) <= available,
          "{} needs {}, and the disk that holds {} has {} free: {}", file.name,
          FormatBytes(file.size - first_byte), path.parent_path().string(),
          FormatBytes(static_cast<int64_t>(available)), kDiskRemedy);

  constexpr int64_t kWorthALine = 1'000'000;
  if (file.size >= kWorthALine) {
    Log("  {}, {}{}", file.name, FormatBytes(file.size),
        first_byte == 0 ? "" : ", resumed at " + FormatBytes(first_byte));
  }
  DownloadProgress progress(file);
  client.Read(file, first_byte, [&](int64_t position, std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t count = pwrite(output.get(), bytes.data(), bytes.size(), position);
      if (count < 0) FailOnWrite(path);
      bytes.remove_prefix(count);
      position += count;
      progress.Add(position, count);
    }
  });
  if (fsync(output.get()) != 0) FailOnWrite(path);
}

}  // namespace

void DownloadHubFile(HubClient& client, const HubFile& file,
                     const std::filesystem::path& destination) {
  CreateFolder(destination.parent_path());
  const std::filesystem::path partial = destination.string() + ".incomplete";
  std::error_code absent;
  auto kept = static_cast<int64_t>(std::filesystem::file_size(partial, absent));
  if (absent || kept > file.size) kept = 0;
  Receive(client, file, partial, kept);
  while (!HasDigest(partial, file)) {
    std::filesystem::remove(partial);
    Require(kept > 0, "{} does not match its checksum, and was discarded: try again", file.name);
    kept = 0;  // The fault may lie in what an earlier run left.
    Receive(client, file, partial, kept);
  }
  if (std::rename(partial.c_str(), destination.c_str()) != 0) FailOnWrite(destination);
}

}  // namespace lapidary
