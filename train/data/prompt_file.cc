#include "train/data/prompt_file.h"

#include <algorithm>
#include <utility>

#include "train/data/data_files.h"
#include "train/data/tally.h"
#include "util/error.h"
#include "util/io/json_values.h"
#include "util/log.h"
#include "util/records/messages.h"
#include "util/records/text_reader.h"

namespace lapidary {
namespace {

// The reply is the last run of scored ids, unless that is all of them, as in plain text.
std::vector<int32_t> IdsBeforeReply(std::vector<int32_t> ids, const std::vector<int32_t>& labels) {
  size_t start = labels.size();
  while (start > 0 && labels[start - 1] == kUnscored) --start;
  while (start > 0 && labels[start - 1] != kUnscored) --start;
  if (start > 1) ids.resize(start);
  return ids;
}

PromptText TextUnlessBlank(std::string text) {
  if (IsBlank(text)) return std::monostate();
  return text;
}

void ReadRecords(const DataFile& file, const ReadingOptions& options, TextPrompts& prompts) {
  std::string ignored;
  const std::unique_ptr<RecordReader> reader = OpenRecords(file, options);
  while (const std::optional<RawRecord> raw = reader->Next()) {
    const std::string& source = prompts.sources.emplace_back(raw->place.In(file.path));
    Record record;
    if (const OrderedJson row = ParseOrderedJson(raw->json, source);
        !std::ranges::all_of(row, IsNothing))
      record = ParseRecord(*raw, options.columns, file.path);
    if (ignored.empty()) ignored = record.ignored_columns;
    prompts.texts.push_back(WithoutReply(std::move(record)));
  }
  if (!ignored.empty())
    Log("{}: columns that are not part of the prompts: {}", file.path.string(), ignored);
}

}  // namespace

PromptText WithoutReply(Record record) {
  if (!record.input_ids.empty()) return IdsBeforeReply(std::move(record.input_ids), record.labels);
  if (!record.chat) return TextUnlessBlank(std::move(record.text));
  OrderedJson& messages = record.chat->messages;
  if (!messages.empty() && messages.back().at("role") == "assistant")
    messages.erase(messages.size() - 1);
  if (messages.empty()) return std::monostate();
  const OrderedJson& last = messages.back();
  if (last.at("role") == "user" && IsBlank(last.value("content", ""))) return std::monostate();
  return std::move(*record.chat);
}

std::optional<Chat> AsChat(const PromptText& text) {
  if (const auto* chat = std::get_if<Chat>(&text)) return *chat;
  const auto* plain = std::get_if<std::string>(&text);
  if (plain == nullptr) return std::nullopt;
  Chat chat;
  chat.messages.push_back(MakeMessage("user", *plain));
  return chat;
}

ReadingOptions PromptReading(ColumnOptions columns) {
  columns.needs_reply = false;
  return {.columns = std::move(columns), .allows_pipes = true};
}

TextPrompts ReadPrompts(const std::filesystem::path& path, const ColumnOptions& columns) {
  const ReadingOptions options = PromptReading(columns);
  TextPrompts prompts;
  for (const DataFile& file : FindDataFiles({path}, options, {.purpose = Purpose::kTest})) {
    if (file.format != DataFormat::kRunningText) {
      ReadRecords(file, options, prompts);
      continue;
    }
    RecordPlace place;
    for (std::string& line : ReadLines(file.path)) {
      ++place.line;
      prompts.texts.push_back(TextUnlessBlank(std::move(line)));
      prompts.sources.push_back(place.In(file.path));
    }
  }
  Require(!prompts.texts.empty(), "{} has no prompts", path.string());
  Tally blank;
  for (size_t index = 0; index < prompts.texts.size(); ++index) {
    if (std::holds_alternative<std::monostate>(prompts.texts[index]))
      blank.Add(prompts.sources[index]);
  }
  blank.Report("blank prompts, whose results are empty");
  return prompts;
}

}  // namespace lapidary
