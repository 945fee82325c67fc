#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "util/error.h"

namespace lapidary {

// A failure that may pass, such as a dropped connection.
class TransientError : public Error {
 public:
  using Error::Error;
};

struct HttpResponse {
  int64_t status = 0;
  std::map<std::string, std::string> headers;  // By their names in lower case.

  std::string Header(const std::string& name) const;  // Empty if there is none.
};

struct HttpRequest {
  std::string url;
  std::string token;  // Sent until a redirect leaves the scheme, host or port of `url`.
  int64_t first_byte = 0;
  // Gets a successful response's body, piece by piece. Without it, the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> receive;
  // Sees each redirect, and may decline it, which makes it the response.
  std::function<bool(const HttpResponse&)> follow;
};

// As in "https://huggingface.co": without the password or signature that a URL may hold, and so
// fit for a message. Empty unless the URL is a valid one with the scheme http or https.
std::string UrlOrigin(const std::string& url);

// Fails on a redirect to anything but http and https, or from https to http.
void RequireSafeRedirect(const std::string& from, const std::string& to);

// Keeps its connections open between requests.
class HttpClient {
 public:
  // A request ends with a TransientError when nothing arrives for `stall_seconds`.
  explicit HttpClient(double stall_seconds);

  HttpResponse Send(const HttpRequest& request);

 private:
  HttpResponse SendOnce(const HttpRequest& request);

  double stall_seconds_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

}  // namespace lapidary
