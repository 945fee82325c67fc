#include "tests/util/hub/loopback_server.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "util/error.h"

namespace lapidary::testing {
namespace {

// What lies between `start` and the next `end`.
std::string Between(const std::string& text, const std::string& start, char end) {
  const size_t found = text.find(start);
  if (found == std::string::npos) return "";
  const size_t first = found + start.size();
  return text.substr(first, text.find(end, first) - first);
}

}  // namespace

LoopbackServer::LoopbackServer(std::function<ServedReply(const ServedRequest&)> answer)
    : answer_(std::move(answer)), listener_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t length = sizeof address;
  auto* const generic = reinterpret_cast<sockaddr*>(&address);
  Require(bind(listener_, generic, length) == 0 && listen(listener_, 16) == 0 &&
              getsockname(listener_, generic, &length) == 0,
          "cannot listen on 127.0.0.1");
  url_ = Format("http://127.0.0.1:{}", ntohs(address.sin_port));
  thread_ = std::thread([this] {
    int connection = -1;
    while ((connection = accept(listener_, nullptr, nullptr)) >= 0) {
      Serve(connection);
      close(connection);
    }
  });
}

LoopbackServer::~LoopbackServer() {
  Stop();
  close(listener_);
}

void LoopbackServer::Stop() {
  shutdown(listener_, SHUT_RDWR);
  if (thread_.joinable()) thread_.join();
}

std::vector<ServedRequest> LoopbackServer::TakeRequests() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(requests_, {});
}

void LoopbackServer::Serve(int connection) {
  std::string text;
  std::array<char, 4096> buffer{};
  while (!text.ends_with("\r\n\r\n")) {
    const ssize_t count = read(connection, buffer.data(), buffer.size());
    if (count <= 0) return;
    text.append(buffer.data(), count);
  }
  const ServedRequest request{.method = Between(text, "", ' '),
                              .path = Between(text, " ", ' '),
                              .authorization = Between(text, "\nAuthorization: ", '\r'),
                              .first_byte = std::stoul("0" + Between(text, "Range: bytes=", '-'))};
  {
    const std::scoped_lock lock(mutex_);
    requests_.push_back(request);
  }
  ServedReply reply = answer_(request);
  reply.headers.emplace("Content-Length", std::to_string(reply.body.size()));
  std::erase_if(reply.headers, [](const auto& header) { return header.second.empty(); });
  text = Format("HTTP/1.1 {} Reply\r\nConnection: close\r\n", reply.status);
  for (const auto& [name, value] : reply.headers) text += Format("{}: {}\r\n", name, value);
  text += "\r\n";
  if (request.method == "GET") text += reply.body.substr(0, reply.cut_after);
  send(connection, text.data(), text.size(), MSG_NOSIGNAL);
  if (reply.hang) recv(connection, buffer.data(), 1, 0);
}

}  // namespace lapidary::testing
