#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "util/text/records/raw_record.h"

namespace lapidary {

struct Record;

// Counts what a corpus's files and records were read as, to tell the user.
class RecordCensus {
 public:
  void AddRunningText(const std::filesystem::path& path);
  void Add(const Record& record, const std::filesystem::path& path, RecordPlace place);

  int64_t dropped() const;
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

  Count running_texts_;
  std::vector<Count> shapes_;
  std::array<Count, 3> dropped_;  // For each Flaw but kNone.
  Count ignoring_;
};

}  // namespace lapidary
