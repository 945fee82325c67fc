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

PromptRow ParseRow(const RawRecord& raw, const ColumnOptions& columns,
                   const std::filesystem::path& path) {
  PromptRow row;
  row.source = raw.place.In(path);
  row.values = ParseOrderedJson(raw.json, row.source);
  Record record;
  if (!std::ranges::all_of(row.values, IsNothing)) record = ParseRecord(raw, columns, path);
  row.ignored_columns = record.ignored_columns;
  if (record.flaw == Flaw::kNone) row.labels = record.answers;
  row.prompt = WithoutReply(std::move(record));
  return row;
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

PromptFiles::PromptFiles(const std::vector<std::filesystem::path>& paths, ReadingOptions options)
    : options_(std::move(options)),
      files_(FindDataFiles(paths, options_, {.purpose = Purpose::kTest})) {}

void PromptFiles::ForEach(const std::function<void(PromptRow)>& visit) const {
  for (const DataFile& file : files_) {
    if (file.format != DataFormat::kRunningText) {
      const std::unique_ptr<RecordReader> reader = OpenRecords(file, options_);
      while (const std::optional<RawRecord> raw = reader->Next())
        visit(ParseRow(*raw, options_.columns, file.path));
      continue;
    }
    RecordPlace place;
    ForEachLine(file.path, [&](std::string_view line) {
      ++place.line;
      PromptRow row;
      row.values["text"] = line;
      row.prompt = TextUnlessBlank(std::string(line));
      row.source = place.In(file.path);
      visit(std::move(row));
    });
  }
}

TextPrompts ReadPrompts(const std::filesystem::path& path, const ColumnOptions& columns) {
  TextPrompts prompts;
  std::string ignored;
  PromptFiles({path}, PromptReading(columns)).ForEach([&](PromptRow row) {
    if (ignored.empty()) ignored = row.ignored_columns;
    prompts.texts.push_back(std::move(row.prompt));
    prompts.sources.push_back(std::move(row.source));
  });
  if (!ignored.empty())
    Log("{}: columns that are not part of the prompts: {}", path.string(), ignored);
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
