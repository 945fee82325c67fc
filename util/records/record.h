#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "util/chat/chat.h"
#include "util/records/columns.h"
#include "util/records/raw_record.h"

namespace lapidary {

// Why a record is of no use.
enum class Flaw : uint8_t {
  kNone,
  kEmpty,
  kEmptyTurn,
  kNoReply,
  kRejected,
  kNoLabel,
  kUnjudged,
  kEqualReplies
};

// One of: text, a chat, or ids with optional labels.
struct Record {
  std::string text;
  std::optional<Chat> chat;
  std::vector<int32_t> input_ids;
  std::vector<int32_t> labels;  // Empty, or one for each id.
  // If the text is to be classified: its labels, each once, and whether they were given as a list.
  std::optional<std::vector<std::string>> answers;
  bool lists_answers = false;
  bool repeats_answer = false;
  std::string text_column;

  Flaw flaw = Flaw::kNone;
  std::string shape;                 // What its columns were taken for, in words.
  std::string ignored_columns;       // Those that might matter, quoted.
  std::string unknown_keys;          // Of its messages, quoted.
  bool has_rejected_reply = false;   // Beside the one that was read.
  std::optional<bool> verdict;       // On the one that was read.
  Replies replies = Replies::kGood;  // How it was read. Unless that leaves the rejected reply out,
  std::vector<Record> rejected;      // this has one more record, with that reply.

  // The text, or the chat's tools and its messages' content and calls, with a newline after each.
  // Then the same of `rejected`.
  std::string AllText() const;
};

// Recognises the record's shape. Errors name `path` and the place in it.
Record ParseRecord(const RawRecord& raw, const ColumnOptions& options,
                   const std::filesystem::path& path);

}  // namespace lapidary
