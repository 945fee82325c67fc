#include "train/data/record_stats.h"

#include <strings.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "util/chat/reasoning.h"
#include "util/log.h"
#include "util/records/record.h"

namespace lapidary {
namespace {

std::optional<std::string> SystemPromptOf(const Chat& chat) {
  if (chat.messages.empty()) return std::nullopt;
  const OrderedJson& first = chat.messages.front();
  const auto content = first.find("content");
  if (first.at("role") != "system" || content == first.end() || !content->is_string())
    return std::nullopt;
  return content->get<std::string>();
}

}  // namespace

void RecordStats::AddRunningText(const std::filesystem::path& path) {
  if (running_texts_.count++ == 0) running_texts_.example = path.string();
}

void RecordStats::Add(const Record& record, const std::filesystem::path& path, RecordPlace place) {
  if (record.flaw != Flaw::kNone) {
    Count& dropped = dropped_[static_cast<size_t>(record.flaw) - 1];
    if (dropped.count++ == 0) dropped.example = place.In(path);
    return;
  }
  if (!record.ignored_columns.empty() && ignoring_.count++ == 0) {
    ignoring_.example = Format("{}, as in {}", record.ignored_columns, place.In(path));
  }
  if (!record.unknown_keys.empty() && with_unknown_keys_.count++ == 0) {
    with_unknown_keys_.example = Format("{}, as in {}", record.unknown_keys, place.In(path));
  }
  ++kept_;
  if (record.verdict == true) ++approved_;
  if (record.has_rejected_reply && record.rejected.empty() && with_rejected_reply_.count++ == 0) {
    with_rejected_reply_.example = place.In(path);
  }
  if (record.chat) AddChat(*record.chat);
  constexpr size_t kMaxShapes = 8;
  auto shape = std::ranges::find(shapes_, record.shape, &Count::example);
  if (shape == shapes_.end() && shapes_.size() <= kMaxShapes) {
    shapes_.push_back({.example = shapes_.size() < kMaxShapes ? record.shape : "other columns"});
    shape = shapes_.end();
  }
  ++(shape == shapes_.end() ? shapes_.back() : *shape).count;
}

void RecordStats::AddChat(const Chat& chat) {
  has_reasoning_ = has_reasoning_ || std::ranges::any_of(chat.messages, HasReasoning);
  if (chats_++ == 0) {
    shared_arguments_ = chat.arguments;
    system_prompt_ = SystemPromptOf(chat);
  }
  if (system_prompt_ && system_prompt_ != SystemPromptOf(chat)) system_prompt_.reset();
  if (shared_arguments_ == chat.arguments) return;
  OrderedJson agreed;
  for (const auto& argument : shared_arguments_.items()) {
    const auto found = chat.arguments.find(argument.key());
    if (found != chat.arguments.end() && *found == argument.value())
      agreed[argument.key()] = *found;
  }
  shared_arguments_ = std::move(agreed);
}

int64_t RecordStats::dropped() const {
  int64_t total = 0;
  for (const Count& dropped : dropped_) total += dropped.count;
  return total;
}

Replies RecordStats::LikelyReplies() const {
  if (running_texts_.count > 0) return Replies::kGood;  // Nothing else can learn from those.
  const int64_t rejected = dropped_[static_cast<size_t>(Flaw::kRejected) - 1].count;
  if (2 * with_rejected_reply_.count > kept_ + rejected) return Replies::kPaired;
  const bool is_judged =
      rejected > 0 && approved_ > 0 && 2 * (approved_ + rejected) > kept_ + rejected;
  return is_judged ? Replies::kJudged : Replies::kGood;
}

std::vector<std::string> RecordStats::DescribeShapes() const {
  std::vector<std::string> lines;
  lines.reserve(shapes_.size() + 1);
  for (const auto& [count, shape] : shapes_) {
    lines.push_back(Format("{} record{} with {}", count, count == 1 ? "" : "s", shape));
  }
  if (const int64_t files = running_texts_.count; files > 0) {
    lines.push_back(Format("{} file{} of running text", files, files == 1 ? "" : "s"));
  }
  return lines;
}

std::string RecordStats::DescribeDropped() const {
  constexpr std::array<std::string_view, 7> kCauses = {"empty",
                                                       "with an empty prompt or reply",
                                                       "with no reply",
                                                       "with a rejected reply",
                                                       "with no label",
                                                       "with no rejected reply or verdict",
                                                       "with two equal replies"};
  std::string text;
  for (size_t flaw = 0; flaw < dropped_.size(); ++flaw) {
    if (dropped_[flaw].count == 0) continue;
    text += Format("{}{} {} (the first is {})", text.empty() ? "" : ", ", dropped_[flaw].count,
                   kCauses[flaw], dropped_[flaw].example);
  }
  return text;
}

void RecordStats::LogNotices(bool has_chats) const {
  if (dropped() > 0) Log("records dropped: {}", DescribeDropped());
  if (ignoring_.count > 0) Log("columns that are not used: {}", ignoring_.example);
  if (has_chats && strncasecmp(ignoring_.example.c_str(), "\"label\"", 7) == 0) {
    Log("if a label of 0 marks a bad reply, write it as false, name the column kto_tag, or "
        "fine-tune with --objective kto; to train on the labels, give --response-column label");
  }
  if (with_unknown_keys_.count > 0) {
    Log("keys of messages that are not used, unless the chat template reads them: {}",
        with_unknown_keys_.example);
  }
  if (with_rejected_reply_.count > 0) {
    Log("rejected replies that are left out: {} (the first is in {})", with_rejected_reply_.count,
        with_rejected_reply_.example);
  }
  if (has_chats && running_texts_.count > 0) {
    Log("files read as running text beside the chats: {}, such as {}", running_texts_.count,
        running_texts_.example);
  }
}

}  // namespace lapidary
