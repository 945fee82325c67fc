#include "util/hub/hub_client.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <initializer_list>
#include <utility>

#include "util/error.h"
#include "util/hub/http.h"
#include "util/io/file.h"
#include "util/job.h"
#include "util/log.h"

namespace lapidary {
namespace {

bool IsHexadecimal(std::string_view text) {
  return text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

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

// The server has said how long to wait.
class RateLimited : public TransientError {
 public:
  RateLimited(const std::string& message, int64_t wait) : TransientError(message), seconds(wait) {}

  int64_t seconds;
};

// Waits before the next attempt, or rethrows the current exception when there have been enough.
// The user's patience with a silent server also sets the patience with a failing one.
void BackOff(size_t failures, const TransientError& error) {
  constexpr std::array kShareOfTimeout = {0.0, 0.025, 0.1};
  constexpr double kMaxSeconds = 5;
  constexpr size_t kMostWaitsAsTold = 5;
  constexpr int64_t kLongestWaitAsTold = 300;  // The hub counts requests over five minutes.
  std::string_view message = error.what();
  message = message.substr(0, message.rfind(": "));  // Without its remedy.
  if (const auto* const limit = dynamic_cast<const RateLimited*>(&error)) {
    if (failures >= kMostWaitsAsTold || limit->seconds > kLongestWaitAsTold) throw;
    Log("  {}: waiting {} s, as it asks", message, limit->seconds);
    SleepUnlessStopped(static_cast<double>(limit->seconds));
    return;
  }
  if (failures >= kShareOfTimeout.size()) throw;
  Log("  {}: retrying", message);
  SleepUnlessStopped(std::min(kShareOfTimeout[failures] * HubStallSeconds(), kMaxSeconds));
}

// The digest in W/"digest" or "digest".
std::string Unquote(std::string tag) {
  if (tag.starts_with("W/")) tag.erase(0, 2);
  std::erase(tag, '"');
  return tag;
}

// Negative if the text is not a size.
int64_t ParseSize(const std::string& text) {
  int64_t size = -1;
  const char* const end = text.data() + text.size();
  return std::from_chars(text.data(), end, size).ptr == end ? size : -1;
}

// From Retry-After, or else from the t of RateLimit: "resolvers";r=0;t=55. Negative if neither
// says.
int64_t SecondsToWait(const HttpResponse& response) {
  const int64_t seconds = ParseSize(response.Header("retry-after"));
  if (seconds >= 0 || response.status != 429) return seconds;
  std::string limit = response.Header("ratelimit");
  std::erase(limit, ' ');
  const size_t found = limit.find(";t=");
  if (found == std::string::npos) return -1;
  limit.erase(0, found + 3);
  return ParseSize(limit.substr(0, limit.find_first_of(";,")));
}

void RequireWithinLimit(const std::string& name, int64_t size) {
  constexpr int64_t kMaxSmallFileBytes = 256'000'000;
  Require(name.ends_with(".safetensors") || size <= kMaxSmallFileBytes,
          "{} has {}, over the limit of {}", name, FormatBytes(size),
          FormatBytes(kMaxSmallFileBytes));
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

HubClient::HubClient(std::string id)
    : id_(std::move(id)),
      endpoint_(HubEndpoint()),
      origin_(UrlOrigin(endpoint_)),
      token_(HubToken()),
      http_(HubStallSeconds()) {}

std::optional<HubFile> HubClient::Describe(const std::string& revision, const std::string& name) {
  // The hub describes a large file in a redirect to its storage, which need not be asked. What
  // it says of a small one is spread over the redirects, and the first word on each point counts.
  HttpResponse facts;
  const auto note = [&](const HttpResponse& response) {
    for (const auto& header : response.headers) {
      if (header.first.starts_with("x-")) facts.headers.insert(header);
    }
    return !facts.headers.contains("x-linked-size");
  };
  for (size_t failures = 0;; ++failures) {
    try {
      facts = {};
      const HttpResponse response = Ask({.url = Url(revision, name), .follow = note});
      const std::string code = response.Header("x-error-code");
      if (response.status == 404 && (code.empty() || code == "EntryNotFound")) return std::nullopt;
      if (response.status >= 400) FailOnStatus(response, revision);
      note(response);
      facts.headers.emplace("x-linked-etag", response.Header("etag"));
      facts.headers.emplace("x-linked-size", response.Header("content-length"));
      break;
    } catch (const TransientError& error) {
      BackOff(failures, error);
    }
  }
  HubFile file{.name = name,
               .commit = facts.Header("x-repo-commit"),
               .digest = Unquote(facts.Header("x-linked-etag")),
               .size = ParseSize(facts.Header("x-linked-size"))};
  const bool lacks_size = facts.Header("x-linked-size").empty();
  Require(IsSha1Digest(file.commit) && (file.size >= 0 || lacks_size) &&
              (IsSha1Digest(file.digest) || IsSha256Digest(file.digest)),
          "{} gives no valid commit, checksum and size for {}, as a Hugging Face hub would: check "
          "HF_ENDPOINT and any proxy",
          origin_, name);
  Require(!IsSha1Digest(revision) || file.commit == revision,
          "{} offers {} from another commit than {}", origin_, name, revision);
  if (lacks_size) file.size = MeasureByDownload(file);
  RequireWithinLimit(name, file.size);
  return file;
}

HttpResponse HubClient::Ask(HttpRequest request) {
  request.token = token_;
  HttpResponse response = http_.Send(request);
  if (!RejectsToken(response)) return response;
  request.token.clear();
  HttpResponse anonymous = http_.Send(request);
  if (anonymous.status == 401 || anonymous.status == 403) return response;
  Log("{} rejects the access token, so it is not used; for private and gated models, set HF_TOKEN "
      "to a new one",
      origin_);
  token_.clear();
  return anonymous;
}

// Some mirrors give no size in answer to HEAD. A GET is cut off as soon as it has told one.
int64_t HubClient::MeasureByDownload(const HubFile& file) {
  struct Told : std::exception {};
  int64_t size = 0;
  const auto count = [&](const HttpResponse& response, std::string_view bytes) {
    const int64_t told = ParseSize(response.Header("content-length"));
    size = told >= 0 ? told : size + std::ssize(bytes);
    if (told >= 0) throw Told();
    RequireWithinLimit(file.name, size);
  };
  for (size_t failures = 0;; ++failures) {
    try {
      size = 0;
      const HttpResponse response = Ask({.url = Url(file.commit, file.name), .receive = count});
      if (response.status / 100 != 2) FailOnStatus(response, file.commit);
      return size;
    } catch (const Told&) {
      return size;
    } catch (const TransientError& error) {
      BackOff(failures, error);
    }
  }
}

bool HubClient::RejectsToken(const HttpResponse& response) const {
  return response.status == 401 && !token_.empty() &&
         (response.Header("x-error-code") != "RepoNotFound" ||
          response.Header("x-error-message").starts_with("Invalid credentials"));
}

void HubClient::Read(const HubFile& file, int64_t first_byte,
                     const std::function<void(int64_t, std::string_view)>& write) {
  int64_t position = first_byte;
  int64_t farthest = first_byte;
  size_t failures = 0;
  while (position < file.size) {
    bool started = false;
    const auto receive = [&](const HttpResponse& response, std::string_view bytes) {
      if (!std::exchange(started, true)) {
        if (response.status != 206) position = 0;
        Require(response.status != 206 ||
                    response.Header("content-range").starts_with(Format("bytes {}-", position)),
                "{} sent another part of {} than was asked for", origin_, file.name);
      }
      Require(std::ssize(bytes) <= file.size - position,
              "{} sent more of {} than the {} bytes that it announced", origin_, file.name,
              file.size);
      write(position, bytes);
      position += std::ssize(bytes);
    };
    try {
      // Always through the hub, because the signed address that it redirects to expires.
      const HttpResponse response = http_.Send({.url = Url(file.commit, file.name),
                                                .token = token_,
                                                .first_byte = position,
                                                .receive = receive,
                                                .follow = {}});
      if (response.status / 100 != 2) FailOnStatus(response, file.commit);
      Require<TransientError>(position == file.size, "{} sent only a part of {}: try again",
                              origin_, file.name);
    } catch (const TransientError& error) {
      if (position > farthest) failures = 0;
      farthest = std::max(farthest, position);
      BackOff(failures++, error);
    }
  }
}

void HubClient::FailAsNotFound() const {
  Fail(
      "there is no such folder, and {} has no such model: check the spelling, and for a private "
      "model set HF_TOKEN to a token that may read it",
      origin_);
}

std::string HubClient::Url(const std::string& revision, const std::string& name) const {
  std::string escaped;
  for (const char c : revision) escaped += c == '/' ? "%2F" : std::string(1, c);
  return Format("{}/{}/resolve/{}/{}", endpoint_, id_, escaped, name);
}

// The server's own words are never shown: they could repeat the token.
void HubClient::FailOnStatus(const HttpResponse& response, const std::string& revision) const {
  const int64_t status = response.status;
  const std::string code = response.Header("x-error-code");
  const bool needs_token = code == "GatedRepo" || status == 401;
  Require(
      !needs_token || !HubTokenIsWithheld(),
      "{} has no such public model, and HF_HUB_DISABLE_IMPLICIT_TOKEN keeps any token from being "
      "sent: check the spelling, or unset that for a private or gated model",
      origin_);
  Require(code != "GatedRepo", "the model is gated: accept its licence at {}/{}, and {}", origin_,
          id_,
          token_.empty() ? Format("set HF_TOKEN to a token from {}/settings/tokens", origin_)
                         : "check that HF_TOKEN is a valid token of that account, which may read "
                           "gated models");
  Require(code != "RevisionNotFound", "{} has no revision {} of it", origin_, revision);
  Require(!RejectsToken(response),
          "{0} rejects the access token: set HF_TOKEN to a new one from {0}/settings/tokens",
          origin_);
  if (code == "RepoNotFound" || status == 401) FailAsNotFound();
  Require(status != 403,
          "there is no such folder, and {} refuses access to such a model (HTTP 403): check the "
          "spelling, and that HF_TOKEN is a token that may read it",
          origin_);
  if (const int64_t wait = SecondsToWait(response); wait >= 0 && (status == 429 || status == 503)) {
    throw RateLimited(
        Format("{} is limiting requests (HTTP {}): try again in {} s", origin_, status, wait),
        wait);
  }
  Require<TransientError>(status != 408 && status != 429 && status < 500,
                          "{} is busy or out of order (HTTP {}): try again later", origin_, status);
  Fail("{} answers with HTTP {}: check HF_ENDPOINT and any proxy", origin_, status);
}

}  // namespace lapidary
