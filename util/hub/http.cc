#include "util/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <exception>
#include <filesystem>

#include "util/job.h"
#include "util/stopwatch.h"

namespace lapidary {
namespace {

using CurlLong = long;  // NOLINT(google-runtime-int): the type of libcurl's numbers.

constexpr int kMaxRedirects = 10;
constexpr size_t kMaxUnwantedBytes = 1 << 16;  // Of the body of a redirect or an error.

std::string LowerCase(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

std::string UrlPart(CURLU* url, CURLUPart part) {
  char* text = nullptr;
  curl_url_get(url, part, &text, CURLU_NO_DEFAULT_PORT);
  const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
  return text == nullptr ? "" : LowerCase(text);
}

// libcurl holds the headers, and refuses a response with more than 300 kB of them.
HttpResponse ReadResponse(CURL* curl) {
  CurlLong status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  HttpResponse response{.status = status, .headers = {}};
  curl_header* header = nullptr;
  while ((header = curl_easy_nextheader(curl, CURLH_HEADER, -1, header)) != nullptr) {
    response.headers[LowerCase(header->name)] = header->value;
  }
  return response;
}

// What libcurl's callbacks share during one request.
struct Transfer {
  CURL* curl;
  const HttpRequest* request;
  double stall_seconds;
  HttpResponse response{};
  Stopwatch silence{};
  size_t unwanted_bytes = 0;
  std::exception_ptr failure{};  // An exception must not pass through libcurl's frames.
};

size_t OnBody(char* bytes, size_t /*one*/, size_t count, void* state) {
  Transfer& transfer = *static_cast<Transfer*>(state);
  try {
    if (transfer.response.status == 0) transfer.response = ReadResponse(transfer.curl);
    if (transfer.response.status / 100 == 2) {
      transfer.request->receive(transfer.response, {bytes, count});
    } else {
      transfer.unwanted_bytes += count;
    }
  } catch (...) {
    transfer.failure = std::current_exception();
  }
  transfer.silence.Restart();
  return transfer.failure || transfer.unwanted_bytes > kMaxUnwantedBytes ? 0 : count;
}

int OnTick(void* state, curl_off_t /*total*/, curl_off_t /*received*/, curl_off_t /*to_send*/,
           curl_off_t /*sent*/) {
  const Transfer& transfer = *static_cast<Transfer*>(state);
  return StopRequested() || transfer.silence.Seconds() > transfer.stall_seconds ? 1 : 0;
}

// libcurl knows the file of the place where it was built, which an installed copy may have left.
void TrustSystemsCertificatesIfMoved(CURL* curl) {
  char* built_in = nullptr;
  curl_easy_getinfo(curl, CURLINFO_CAINFO, &built_in);
  std::error_code unreadable;
  if (built_in == nullptr || std::filesystem::exists(built_in, unreadable)) return;
  for (const char* path :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"}) {
    if (!std::filesystem::exists(path, unreadable)) continue;
    curl_easy_setopt(curl, CURLOPT_CAINFO, path);
    curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, path);
  }
}

// libcurl itself reads none of these. The last that is set wins.
void TrustUsersCertificates(CURL* curl) {
  for (const char* name :
       {"SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"}) {
    const char* const path = std::getenv(name);
    if (path == nullptr || *path == '\0') continue;
    std::error_code ignored;
    const bool folder =
        std::string_view(name).ends_with("DIR") || std::filesystem::is_directory(path, ignored);
    curl_easy_setopt(curl, folder ? CURLOPT_CAPATH : CURLOPT_CAINFO, path);
    curl_easy_setopt(curl, folder ? CURLOPT_PROXY_CAPATH : CURLOPT_PROXY_CAINFO, path);
  }
}

[[noreturn]] void FailOnTransfer(CURLcode code, const std::string& origin) {
  const std::string_view reason = curl_easy_strerror(code);
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      Fail("cannot verify {} ({}): set SSL_CERT_FILE to a file of the certificates to trust",
           origin, reason);
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
      Fail<TransientError>("cannot reach {} ({}): check the network, any proxy and HF_ENDPOINT",
                           origin, reason);
    case CURLE_ABORTED_BY_CALLBACK:
      Fail<TransientError>("{} stopped answering: try again, or raise HF_HUB_DOWNLOAD_TIMEOUT",
                           origin);
    default:
      Fail<TransientError>("the connection to {} failed ({}): try again", origin, reason);
  }
}

}  // namespace

std::string HttpResponse::Header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::string UrlOrigin(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parts(curl_url(), curl_url_cleanup);
  if (curl_url_set(parts.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const std::string scheme = UrlPart(parts.get(), CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return "";
  const std::string port = UrlPart(parts.get(), CURLUPART_PORT);
  return scheme + "://" + UrlPart(parts.get(), CURLUPART_HOST) + (port.empty() ? "" : ":" + port);
}

void RequireSafeRedirect(const std::string& from, const std::string& to) {
  const std::string source = UrlOrigin(from);
  const std::string target = UrlOrigin(to);
  Require(!target.empty(), "{} redirects to an address that is neither http nor https", source);
  Require(target.starts_with("https:") || !source.starts_with("https:"),
          "{} redirects to {}, which is not encrypted", source, target);
}

HttpClient::HttpClient(double stall_seconds)
    : stall_seconds_(stall_seconds), curl_(curl_easy_init(), curl_easy_cleanup) {
  CURL* const curl = curl_.get();
  Require(curl != nullptr, "cannot start libcurl");
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "lapidary");
  curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");  // Sizes must be the files' own.
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, OnTick);
  TrustSystemsCertificatesIfMoved(curl);
  TrustUsersCertificates(curl);
}

HttpResponse HttpClient::Send(const HttpRequest& request) {
  HttpRequest hop = request;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    HttpResponse response = SendOnce(hop);
    const char* target = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &target);
    if (target == nullptr || (request.follow && !request.follow(response))) return response;
    RequireSafeRedirect(hop.url, target);
    if (UrlOrigin(target) != UrlOrigin(hop.url)) hop.token.clear();
    hop.url = target;
  }
  Fail("{} redirects more than {} times", UrlOrigin(request.url), kMaxRedirects);
}

HttpResponse HttpClient::SendOnce(const HttpRequest& request) {
  CURL* const curl = curl_.get();
  Transfer transfer{.curl = curl, .request = &request, .stall_seconds = stall_seconds_};
  const std::string authorization = "Authorization: Bearer " + request.token;
  const std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers(
      request.token.empty() ? nullptr : curl_slist_append(nullptr, authorization.c_str()),
      curl_slist_free_all);
  const std::string range = Format("{}-", request.first_byte);
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, request.receive ? CURLOPT_HTTPGET : CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_RANGE, request.first_byte > 0 ? range.c_str() : nullptr);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 1L);  // The connection outlives `transfer`.

  if (transfer.failure) std::rethrow_exception(transfer.failure);
  ThrowIfStopped();
  if (code != CURLE_OK && transfer.unwanted_bytes <= kMaxUnwantedBytes) {
    FailOnTransfer(code, UrlOrigin(request.url));
  }
  return ReadResponse(curl);
}

}  // namespace lapidary
