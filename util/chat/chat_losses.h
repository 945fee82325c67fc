#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "util/chat/chat_input.h"
#include "util/chat/chat_labels.h"

namespace lapidary {

// What a template has left out of a chat.
class ChatLosses {
 public:
  ChatLosses(const ChatInput& input, const jinja::Text& text);

  // Throws if the first `count` messages have lost anything but the words of replies, which a
  // template may shorten once they are history.
  void RequireHistory(const ChatInput& input, int64_t count) const;
  // Empty if the reply, which lies in `range` of the same text, is whole. Otherwise the complaint.
  std::string OfReply(const ChatInput& input, const jinja::Text& text, int64_t message,
                      const ReplyRange& range) const;

 private:
  static constexpr int64_t kNotShown = -1;

  std::vector<int64_t> shown_bytes_;  // By part.
};

}  // namespace lapidary
