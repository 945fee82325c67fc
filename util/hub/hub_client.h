#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "util/hub/http.h"

namespace lapidary {

// Whatever passes one of these is safe in a URL, in a message and as a path inside the cache.

bool IsHubId(std::string_view name);         // owner/name
bool IsHubFileName(std::string_view name);   // A file at the top of a repository.
bool IsHubRevision(std::string_view name);   // main, v1.0, refs/pr/7 or a commit.
bool IsSha1Digest(std::string_view text);    // A commit, or a file that git stores.
bool IsSha256Digest(std::string_view text);  // A large file.

// The environment variables of Hugging Face's own client, read as it reads them.

std::filesystem::path HubCacheFolder();
bool HubIsOffline();
std::string HubEndpoint();  // Without a final slash.
std::string HubToken();     // Empty if there is none, or it is withheld.
bool HubTokenIsWithheld();
double HubStallSeconds();

struct HubFile {
  std::string name;
  std::string commit;
  std::string digest;  // SHA-256 of a large file, else git's SHA-1. It names the file in the cache.
  int64_t size = 0;
};

// Requests for the files of one repository. They are repeated after a failure that may pass, and a
// refusal becomes a message with its remedy.
class HubClient {
 public:
  explicit HubClient(std::string id);

  // Nothing if the repository has no such file. Only weights may be large.
  std::optional<HubFile> Describe(const std::string& revision, const std::string& name);

  // Passes on the file from `first_byte` to its end, each piece with its position. That goes back
  // to 0 if the server cannot start in the middle.
  void Read(const HubFile& file, int64_t first_byte,
            const std::function<void(int64_t position, std::string_view bytes)>& write);

  [[noreturn]] void FailAsNotFound() const;

 private:
  // The hub refuses a stale token even for a public model, so this then tries without one.
  HttpResponse Ask(HttpRequest request);
  int64_t MeasureByDownload(const HubFile& file);
  bool RejectsToken(const HttpResponse& response) const;
  std::string Url(const std::string& revision, const std::string& name) const;
  [[noreturn]] void FailOnStatus(const HttpResponse& response, const std::string& revision) const;

  std::string id_;
  std::string endpoint_;
  std::string origin_;
  std::string token_;
  HttpClient http_;
};

}  // namespace lapidary
