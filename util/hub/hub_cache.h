#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "util/hub/hub_client.h"

// Hugging Face's cache, which transformers shares. Under models--OWNER--NAME/ it has:
//   refs/REVISION           the commit that a branch or tag stood for
//   blobs/DIGEST            a file's content
//   snapshots/COMMIT/FILE   a link to its blob
//   .no_exist/COMMIT/FILE   an empty note that the commit has no such file
//   trees/COMMIT.json       the commit's list of files, if Hugging Face's client has fetched it
namespace lapidary {

// What the cache has of one commit of one repository.
class HubSnapshot {
 public:
  HubSnapshot(const std::string& id, std::string commit);

  // Nothing if the cache does not know which commit the revision stands for.
  static std::optional<HubSnapshot> Find(const std::string& id, const std::string& revision);

  const std::string& commit() const { return commit_; }
  std::filesystem::path folder() const { return repository_ / "snapshots" / commit_; }

  bool Has(const std::string& name) const;
  // The commit is known to have the file, and the cache does not.
  bool Lacks(const std::string& name) const;
  // The cache has the file, or the commit is known not to.
  bool IsSettled(const std::string& name) const;

  void Download(HubClient& client, const HubFile& file) const;
  void NoteAbsence(const std::string& name) const;
  void SaveAs(const std::string& revision) const;

 private:
  std::filesystem::path repository_;
  std::string commit_;
  std::set<std::string> listing_;  // Empty if it is not known.
};

}  // namespace lapidary
