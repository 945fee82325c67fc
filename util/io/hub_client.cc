#include "util/io/hub_client.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <thread>
#include <utility>

#include "util/io/hub_names.h"
#include "util/io/hub_settings.h"
#include "util/log.h"

namespace lapidary {
namespace {

// Waits before the next attempt, or rethrows the current exception when there have been enough.
// The user's patience with a silent server also sets the patience with a failing one.
void BackOff(size_t failures, std::string_view message) {
  constexpr std::array kShareOfTimeout = {0.0, 0.025, 0.1};
  constexpr double kMaxSeconds = 5;
  if (failures >= kShareOfTimeout.size()) throw;
  Log("  {}: retrying", message.substr(0, message.rfind(": ")));  // Without its remedy.
  std::this_thread::sleep_for(std::chrono::duration<double>(
      std::min(kShareOfTimeout[failures] * HubStallSeconds(), kMaxSeconds)));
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

}  // namespace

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
      const HttpResponse response =
          http_.Send({.url = Url(revision, name), .token = token_, .receive = {}, .follow = note});
      const std::string code = response.Header("x-error-code");
      if (response.status == 404 && (code.empty() || code == "EntryNotFound")) return std::nullopt;
      if (response.status >= 400) FailOnStatus(response, revision);
      note(response);
      facts.headers.emplace("x-linked-etag", response.Header("etag"));
      facts.headers.emplace("x-linked-size", response.Header("content-length"));
      break;
    } catch (const TransientError& error) {
      BackOff(failures, error.what());
    }
  }
  HubFile file{.name = name,
               .commit = facts.Header("x-repo-commit"),
               .digest = Unquote(facts.Header("x-linked-etag")),
               .size = ParseSize(facts.Header("x-linked-size"))};
  Require(IsSha1Digest(file.commit) && file.size >= 0 &&
              (IsSha1Digest(file.digest) || IsSha256Digest(file.digest)),
          "{} gives no valid commit, checksum and size for {}, as a Hugging Face hub would: check "
          "HF_ENDPOINT and any proxy",
          origin_, name);
  Require(!IsSha1Digest(revision) || file.commit == revision,
          "{} offers {} from another commit than {}", origin_, name, revision);
  return file;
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
      BackOff(failures++, error.what());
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
  const bool bad_token = response.Header("x-error-message").starts_with("Invalid credentials");
  Require(code != "GatedRepo", "the model is gated: accept its licence at {}/{}, and {}", origin_,
          id_,
          token_.empty() ? Format("set HF_TOKEN to a token from {}/settings/tokens", origin_)
                         : "check that HF_TOKEN is a valid token of that account, which may read "
                           "gated models");
  Require(code != "RevisionNotFound", "{} has no revision {} of it", origin_, revision);
  Require(status != 401 || token_.empty() || (code == "RepoNotFound" && !bad_token),
          "{0} rejects the access token: set HF_TOKEN to a new one from {0}/settings/tokens",
          origin_);
  if (code == "RepoNotFound" || status == 401) FailAsNotFound();
  Require(status != 403,
          "there is no such folder, and {} refuses access to such a model (HTTP 403): check the "
          "spelling, and that HF_TOKEN is a token that may read it",
          origin_);
  Require<TransientError>(status != 408 && status != 429 && status < 500,
                          "{} is busy or out of order (HTTP {}): try again later", origin_, status);
  Fail("{} answers with HTTP {}: check HF_ENDPOINT and any proxy", origin_, status);
}

}  // namespace lapidary
