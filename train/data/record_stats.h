#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "util/io/json.h"
#include "util/records/raw_record.h"
#include "util/records/replies.h"

namespace lapidary {

struct Chat;
struct Record;

// Counts what a corpus's files and records were read as, to tell the user.
class RecordStats {
 public:
  void AddRunningText(const std::filesystem::path& path);
  void Add(const Record& record, const std::filesystem::path& path, RecordPlace place);

  int64_t dropped() const;
  // Of records that were read for their good replies: how they are best read. Most must be pairs,
  // or have verdicts of both kinds.
  Replies LikelyReplies() const;
  // Null, or an object of the template's arguments on which all chats agree.
  const OrderedJson& shared_arguments() const { return shared_arguments_; }
  // The system message, if there are several chats and all open with that one.
  std::optional<std::string> shared_system_prompt() const {
    return chats_ > 1 ? system_prompt_ : std::nullopt;
  }
  // Whether any reply has reasoning.
  bool has_reasoning() const { return has_reasoning_; }
  // Each such as: 1500 records with "question" as the prompt, "answer" as the reply.
  std::vector<std::string> DescribeShapes() const;
  // Such as: 3 with no reply (the first is a.jsonl line 7).
  std::string DescribeDropped() const;
  // Says what was dropped or ignored, and whatever else may be a mistake.
  void LogNotices(bool has_chats) const;

 private:
  struct Count {
    int64_t count = 0;
    std::string example;  // About the first.
  };

  void AddChat(const Chat& chat);

  Count running_texts_;
  std::vector<Count> shapes_;
  std::array<Count, 7> dropped_;  // For each Flaw but kNone.
  Count ignoring_;
  Count with_unknown_keys_;
  Count with_rejected_reply_;
  int64_t kept_ = 0;
  int64_t approved_ = 0;  // Of those, by a verdict.
  int64_t chats_ = 0;
  OrderedJson shared_arguments_;
  std::optional<std::string> system_prompt_;
  bool has_reasoning_ = false;
};

}  // namespace lapidary
