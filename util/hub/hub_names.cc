#include "util/hub/hub_names.h"

#include <algorithm>

namespace lapidary {
namespace {

bool IsHexadecimal(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace

bool IsHubFileName(std::string_view name) {
  constexpr size_t kMaxLength = 120;  // Two of them make the name of a repository's folder.
  const auto is_plain = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '-' || c == '.';
  };
  return !name.empty() && name.size() <= kMaxLength && name.front() != '.' &&
         std::ranges::all_of(name, is_plain);
}

bool IsHubRevision(std::string_view name) {
  for (size_t slash = name.find('/'); slash != std::string_view::npos; slash = name.find('/')) {
    if (!IsHubFileName(name.substr(0, slash))) return false;
    name.remove_prefix(slash + 1);
  }
  return IsHubFileName(name);
}

// The cache spells the slash as "--", which is why the hub allows none in a name.
bool IsHubId(std::string_view name) {
  return std::ranges::count(name, '/') == 1 && IsHubRevision(name) &&
         name.find("--") == std::string_view::npos;
}

bool IsSha1Digest(std::string_view text) { return text.size() == 40 && IsHexadecimal(text); }
bool IsSha256Digest(std::string_view text) { return text.size() == 64 && IsHexadecimal(text); }

}  // namespace lapidary
