#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lapidary::emulator {

// One rank's view of a folder through which processes pass messages, one from each on a topic.
// Nothing here waits, and nothing fails if the folder's owner has exited and taken it away.
struct Mailbox {
  void Post(std::string_view topic, std::string_view message) const;
  void Withdraw(std::string_view topic) const;
  // Whether that rank has yet to post, and still can.
  bool Awaits(std::string_view topic, int sender) const;
  // Every rank's message, once all are there.
  std::optional<std::vector<std::string>> Collect(std::string_view topic) const;

  std::filesystem::path folder;
  int rank = 0;
  int ranks = 0;
};

}  // namespace lapidary::emulator
