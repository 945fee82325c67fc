#include "util/hub/hub_settings.h"

#include <strings.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <initializer_list>

#include "util/error.h"
#include "util/hub/http.h"
#include "util/io/file.h"

namespace lapidary {
namespace {

// The first of the variables that is set and not empty.
std::string Variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* const value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

bool IsOn(std::initializer_list<const char*> names) {
  const std::string value = Variable(names);
  return std::ranges::any_of(std::initializer_list<const char*>{"1", "on", "yes", "true"},
                             [&](const char* yes) { return strcasecmp(value.c_str(), yes) == 0; });
}

// $NAME and ${NAME}, as a .env file or a service's settings leave them. An unset one stays.
std::string ExpandVariables(std::string_view text) {
  std::string expanded;
  for (size_t at = 0; (at = text.find('$')) != std::string_view::npos;) {
    expanded += text.substr(0, at);
    text.remove_prefix(at);
    const bool is_braced = text.starts_with("${") && text.find('}') != std::string_view::npos;
    const auto in_name = [](uint8_t byte) { return std::isalnum(byte) != 0 || byte == '_'; };
    const size_t size =
        is_braced ? text.find('}') + 1
                  : std::find_if_not(text.begin() + 1, text.end(), in_name) - text.begin();
    const std::string name(is_braced ? text.substr(2, size - 3) : text.substr(1, size - 1));
    const char* const value = std::getenv(name.c_str());
    expanded += value != nullptr ? value : text.substr(0, size);
    text.remove_prefix(size);
  }
  return expanded += text;
}

std::filesystem::path Expand(const std::string& path) {
  if (path != "~" && !path.starts_with("~/"))
    return std::filesystem::absolute(ExpandVariables(path));
  const std::string home = Variable({"HOME"});
  Require(!home.empty(), "HOME is not set: set HF_HOME to a folder for downloaded models");
  return home + ExpandVariables(path.substr(1));
}

std::filesystem::path HubHome() {
  const std::string home = Variable({"HF_HOME"});
  if (!home.empty()) return Expand(home);
  const std::string caches = Variable({"XDG_CACHE_HOME"});
  return Expand(caches.empty() ? "~/.cache" : caches) / "huggingface";
}

std::string CleanToken(std::string token, const std::string& source) {
  constexpr const char* kSpace = " \t\r\n";
  token.erase(token.find_last_not_of(kSpace) + 1);
  token.erase(0, token.find_first_not_of(kSpace));
  Require(std::ranges::all_of(token, [](char c) { return c > ' ' && c <= '~'; }),
          "{} must hold an access token and nothing else", source);
  return token;
}

}  // namespace

std::filesystem::path HubCacheFolder() {
  const std::string cache = Variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
  return cache.empty() ? HubHome() / "hub" : Expand(cache);
}

bool HubIsOffline() { return IsOn({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}); }

bool HubTokenIsWithheld() { return IsOn({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}); }

std::string HubEndpoint() {
  std::string endpoint = Variable({"HF_ENDPOINT"});
  if (endpoint.empty()) return "https://huggingface.co";
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  Require(!UrlOrigin(endpoint).empty(),
          "HF_ENDPOINT must be an address that starts with https:// or http://");
  return endpoint;
}

std::string HubToken() {
  if (HubTokenIsWithheld()) return "";
  const std::string token = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (!token.empty()) return CleanToken(token, "HF_TOKEN");
  const std::string named = Variable({"HF_TOKEN_PATH"});
  const std::filesystem::path file = named.empty() ? HubHome() / "token" : Expand(named);
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(file, ignored)) return "";
  return CleanToken(ReadFile(file), file.string());
}

double HubStallSeconds() {
  const std::string text = Variable({"HF_HUB_DOWNLOAD_TIMEOUT"});
  if (text.empty()) return 20;
  char* end = nullptr;
  const double seconds = std::strtod(text.c_str(), &end);
  Require(*end == '\0' && seconds > 0, "HF_HUB_DOWNLOAD_TIMEOUT must be a number of seconds");
  return seconds;
}

}  // namespace lapidary
