#pragma once

#include <string_view>

// Whatever passes one of these is safe in a URL, in a message and as a path inside the cache.
namespace lapidary {

bool IsHubId(std::string_view name);         // owner/name
bool IsHubFileName(std::string_view name);   // A file at the top of a repository.
bool IsHubRevision(std::string_view name);   // main, v1.0, refs/pr/7 or a commit.
bool IsSha1Digest(std::string_view text);    // A commit, or a file that git stores.
bool IsSha256Digest(std::string_view text);  // A large file.

}  // namespace lapidary
