#include "tests/support/cuda/mailbox.h"

#include <fstream>
#include <sstream>

#include "util/format.h"

namespace lapidary::emulator {
namespace {

std::filesystem::path File(const Mailbox& mailbox, std::string_view topic, int sender) {
  return mailbox.folder / Format("{}.{}", topic, sender);
}

}  // namespace

void Mailbox::Post(std::string_view topic, std::string_view message) const {
  const std::filesystem::path draft = File(*this, "draft", rank);
  std::ofstream(draft) << message;
  std::error_code ignored;
  std::filesystem::rename(draft, File(*this, topic, rank), ignored);
}

void Mailbox::Withdraw(std::string_view topic) const {
  std::filesystem::remove(File(*this, topic, rank));
}

bool Mailbox::Awaits(std::string_view topic, int sender) const {
  return !std::filesystem::exists(File(*this, topic, sender)) && std::filesystem::exists(folder);
}

std::optional<std::vector<std::string>> Mailbox::Collect(std::string_view topic) const {
  std::vector<std::string> messages;
  for (int sender = 0; sender < ranks; ++sender) {
    const std::ifstream file(File(*this, topic, sender));
    if (!file) return std::nullopt;
    messages.push_back((std::ostringstream() << file.rdbuf()).str());
  }
  return messages;
}

}  // namespace lapidary::emulator
