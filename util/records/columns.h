#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "util/records/replies.h"

// Tells from the names of a record's columns what each of them is for.
namespace lapidary {

// The columns that the user has named. Those left empty are recognised.
struct ColumnOptions {
  std::string prompt;
  std::string response;
  std::string text;
  std::string label;  // With it, a record is a text to classify, in `prompt`, and its answer.
  std::string label_separator;
  // A "text" column is read as plain text whatever unknown columns stand beside it.
  bool any_metadata = false;
  // Without this, a prompt alone is a record too. It is a chat, unless it is only a text under the
  // name "prompt" or "text", or one that the user has named.
  bool needs_reply = true;
  Replies replies = Replies::kGood;
  bool classifies = false;  // The record is a text to classify, though it has no label.
  bool keeps_all = false;   // Otherwise a very wide table gives only the columns that may be used.

  bool any_named() const {
    return !prompt.empty() || !response.empty() || !text.empty() || !label.empty();
  }
};

struct Column {
  std::string_view name;
  bool is_null = false;        // As in JSON made from a table, where a row lacks the column.
  bool is_empty = false;       // Null, or a string of no length.
  bool is_structured = false;  // A list or an object, or a string that starts like a list.
};

enum class Use : uint8_t {
  kIgnored,   // Worth a notice.
  kMetadata,  // Not worth one.
  kIds,
  kLabels,
  kAttentionMask,
  kText,
  kMessages,
  kPrompt,
  kInput,
  kContext,
  kChoices,
  kReply,
  kSystem,
  kHistory,
  kTools,
  kMedia,
  kReasoning,
  kChosen,  // The better of two replies.
  kRejected,
  kVerdict,    // Whether the reply is a good one.
  kArguments,  // For the chat template.
  kThinkingSwitch,
  kPromptIds,
  kChosenIds,
  kRejectedIds,
  kClass,  // What a classifier should say.
};

// One Use for each column. They make up one shape: ids, a pair of ids, text, messages, or a prompt
// and a reply. A chosen reply may follow messages or a prompt, or stand alone. Throws if the
// columns fit no shape, or more than one. `source` starts the message.
std::vector<Use> RecogniseColumns(std::span<const Column> columns, const ColumnOptions& options,
                                  std::string_view source);

// Whether a shape's columns are among these, as in a table's header but not in its other rows.
bool NamesAShape(std::span<const std::string> names, const ColumnOptions& options);

// Whether a shape may use a column of this name, which is then more than metadata.
bool IsKnownColumn(std::string_view name);

// Such as: "question" as the prompt, "answer" as the reply.
std::string DescribeUses(std::span<const Column> columns, std::span<const Use> uses);
// The quoted names of the columns that are ignored, though they might matter.
std::string IgnoredColumns(std::span<const Column> columns, std::span<const Use> uses);

}  // namespace lapidary
