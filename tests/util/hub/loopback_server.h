#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace lapidary::testing {

struct ServedRequest {
  std::string method;
  std::string path;
  std::string authorization;
  size_t first_byte = 0;  // Of a Range header.
};

struct ServedReply {
  int status = 200;
  // Content-Length is the body's unless given. An empty one is not sent.
  std::map<std::string, std::string> headers{};
  std::string body{};
  size_t cut_after = std::string::npos;  // Sends only this much of the body.
  bool hang = false;                     // Then waits for the client to give up.
};

// An HTTP server on 127.0.0.1 that answers one request at a time, each on its own connection.
class LoopbackServer {
 public:
  explicit LoopbackServer(std::function<ServedReply(const ServedRequest&)> answer);
  ~LoopbackServer();
  LoopbackServer(const LoopbackServer&) = delete;
  LoopbackServer& operator=(const LoopbackServer&) = delete;

  const std::string& url() const { return url_; }
  std::vector<ServedRequest> TakeRequests();  // Those since the last call.
  void Stop();                                // From now on, connections are refused.

 private:
  void Serve(int connection);

  std::function<ServedReply(const ServedRequest&)> answer_;
  int listener_;
  std::string url_;
  std::mutex mutex_;
  std::vector<ServedRequest> requests_;
  std::thread thread_;
};

}  // namespace lapidary::testing
