#include "util/hub/hub_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "util/hub/hub_download.h"
#include "util/hub/hub_names.h"
#include "util/hub/hub_settings.h"
#include "util/io/file.h"
#include "util/io/json.h"
#include "util/log.h"

namespace lapidary {
namespace {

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
    if (flock(file_.get(), LOCK_EX | LOCK_NB) == 0) return;
    if (errno == EWOULDBLOCK) Log("  waiting for another process that is writing {}", what);
    if (flock(file_.get(), LOCK_EX) != 0) FailOnFile("lock", path_);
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
