#include "util/hub/hub_cache.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <utility>
#include <vector>

#include "util/hub/hub_client.h"
#include "util/io/file.h"
#include "util/io/json.h"
#include "util/job.h"
#include "util/log.h"
#include "util/stopwatch.h"

namespace lapidary {
namespace {

constexpr std::string_view kDiskRemedy =
    "free some space, or set HF_HOME to a folder that has more";

class DownloadProgress {
 public:
  explicit DownloadProgress(const HubFile& file) : file_(file) {}
  ~DownloadProgress() { ReportProgress(""); }
  DownloadProgress(const DownloadProgress&) = delete;
  DownloadProgress& operator=(const DownloadProgress&) = delete;

  void Add(int64_t position, int64_t count) {
    received_ += count;
    if (since_shown_.Seconds() < (RedrawsProgress() ? 0.2 : 30)) return;
    since_shown_.Restart();
    const double rate = static_cast<double>(received_) / since_start_.Seconds();
    ReportProgress(Format("  {} of {}, {}/s, {} left", FormatBytes(position),
                          FormatBytes(file_.size), FormatBytes(static_cast<int64_t>(rate)),
                          FormatDuration(static_cast<double>(file_.size - position) / rate)));
  }

 private:
  const HubFile& file_;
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

// The file takes the name `destination` only after its checksum has matched. Until then its name
// ends in .incomplete, and a later call continues it. The caller keeps other processes away.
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

std::filesystem::path RepositoryFolder(std::string id) {
  return HubCacheFolder() / ("models--" + id.replace(id.find('/'), 1, "--"));
}

bool IsFile(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

// The list is another program's, and optional: one that cannot be understood is as good as none.
std::set<std::string> ReadListing(const std::filesystem::path& path) {
  std::set<std::string> names;
  if (!IsFile(path)) return names;
  const Json tree = Json::parse(ReadFile(path), nullptr, /*allow_exceptions=*/false);
  if (!tree.contains("files") || !tree["files"].is_object()) return names;
  for (const auto& entry : tree["files"].items()) names.insert(entry.key());
  return names;
}

// Takes the same lock as Hugging Face's client. A process that dies leaves none behind.
class CacheLock {
 public:
  CacheLock(const std::filesystem::path& repository, const std::string& key, std::string_view what)
      : path_(CreateLockFolder(repository) / (key + ".lock")), file_(path_, O_RDWR | O_CREAT) {
    for (bool is_first = true; flock(file_.get(), LOCK_EX | LOCK_NB) != 0; is_first = false) {
      if (errno != EWOULDBLOCK) FailOnFile("lock", path_);
      if (is_first) Log("  waiting for another process that is writing {}", what);
      SleepUnlessStopped(0.05);
    }
  }

 private:
  static std::filesystem::path CreateLockFolder(const std::filesystem::path& repository) {
    std::filesystem::path folder = repository.parent_path() / ".locks" / repository.filename();
    CreateFolder(folder);
    return folder;
  }

  std::filesystem::path path_;
  Descriptor file_;
};

}  // namespace

HubSnapshot::HubSnapshot(const std::string& id, std::string commit)
    : repository_(RepositoryFolder(id)),
      commit_(std::move(commit)),
      listing_(ReadListing(repository_ / "trees" / (commit_ + ".json"))) {}

std::optional<HubSnapshot> HubSnapshot::Find(const std::string& id, const std::string& revision) {
  const std::filesystem::path reference = RepositoryFolder(id) / "refs" / revision;
  std::string commit = IsFile(reference) ? ReadFile(reference) : revision;
  commit.erase(commit.find_last_not_of("\r\n") + 1);
  if (!IsSha1Digest(commit)) return std::nullopt;
  return HubSnapshot(id, commit);
}

bool HubSnapshot::Has(const std::string& name) const { return IsFile(folder() / name); }

bool HubSnapshot::Lacks(const std::string& name) const {
  std::error_code ignored;
  return !Has(name) &&
         (listing_.contains(name) || std::filesystem::is_symlink(folder() / name, ignored));
}

bool HubSnapshot::IsSettled(const std::string& name) const {
  if (Lacks(name)) return false;
  return Has(name) || !listing_.empty() || IsFile(repository_ / ".no_exist" / commit_ / name);
}

void HubSnapshot::Download(HubClient& client, const HubFile& file) const {
  const CacheLock lock(repository_, file.digest, file.name);
  const std::filesystem::path blob = repository_ / "blobs" / file.digest;
  if (!IsFile(blob)) DownloadHubFile(client, file, blob);
  if (Has(file.name)) return;
  const std::filesystem::path link = folder() / file.name;
  CreateFolder(link.parent_path());
  const std::filesystem::path target = blob.lexically_relative(link.parent_path());
  unlink(link.c_str());  // It may point to a blob that is gone.
  if (symlink(target.c_str(), link.c_str()) != 0) FailOnFile("link", link);
}

void HubSnapshot::NoteAbsence(const std::string& name) const {
  const std::filesystem::path path = repository_ / ".no_exist" / commit_ / name;
  CreateFolder(path.parent_path());
  const Descriptor note(path, O_WRONLY | O_CREAT);
}

void HubSnapshot::SaveAs(const std::string& revision) const {
  if (revision == commit_) return;
  const std::filesystem::path reference = repository_ / "refs" / revision;
  CreateFolder(reference.parent_path());
  const CacheLock lock(repository_, "refs", reference.string());
  WriteFileAtomically(reference, commit_);
}

}  // namespace lapidary
