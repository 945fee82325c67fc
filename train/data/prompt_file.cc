#include "train/data/prompt_file.h"

#include <algorithm>
#include <utility>

#include "train/data/data_files.h"
#include "train/data/tally.h"
#include "util/error.h"
#include "util/io/json_values.h"
#include "util/log.h"
#include "util/records/messages.h"
#include "util/records/row_writer.h"
#include "util/records/table_reader.h"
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

std::vector<std::string> KeysOfRow(const OrderedJson& values) {
  std::vector<std::string> keys;
  for (const auto& member : values.items()) keys.push_back(member.key());
  return keys;
}

class PromptRowParser {
 public:
  PromptRowParser(const DataFile& file, const ReadingOptions& options)
      : file_(&file), options_(&options) {}

  PromptRow Parse(RawRecord raw) {
    PromptRow row;
    row.source = raw.place.In(file_->path);
    row.values = ParseOrderedJson(raw.json, row.source);
    Record record;
    if (!std::ranges::all_of(row.values, IsNothing)) {
      const std::optional<std::string> completed = WithOmittedKeys(row.values);
      if (completed) raw.json = *completed;
      record = ParseRecord(raw, options_->columns, file_->path);
    }
    row.ignored_columns = record.ignored_columns;
    if (record.flaw == Flaw::kNone) row.labels = record.answers;
    row.prompt = WithoutReply(std::move(record));
    return row;
  }

 private:
  // Exporters leave out the keys of empty cells. If no record has a key, though, the fault is in
  // the name that was asked for, and must be reported.
  std::optional<std::string> WithOmittedKeys(const OrderedJson& values) {
    if (file_->format != DataFormat::kJson || !values.is_object() || IsComplete(values))
      return std::nullopt;
    if (!all_keys_) all_keys_ = KeysOfFirstCompleteRecord();
    if (all_keys_->empty()) return std::nullopt;
    OrderedJson completed = values;
    for (const std::string& key : *all_keys_) completed.emplace(key, nullptr);
    return completed.dump();
  }

  std::vector<std::string> KeysOfFirstCompleteRecord() const {
    const std::unique_ptr<RecordReader> reader = OpenRecords(*file_, *options_);
    while (const std::optional<RawRecord> raw = reader->Next()) {
      const OrderedJson values = ParseOrderedJson(raw->json, raw->place.In(file_->path));
      if (IsComplete(values)) return KeysOfRow(values);
    }
    return {};
  }

  bool IsComplete(const OrderedJson& values) const {
    return NamesAShape(KeysOfRow(values), options_->columns);
  }

  const DataFile* file_;
  const ReadingOptions* options_;
  std::optional<std::vector<std::string>> all_keys_;  // Looked for when first needed.
};

// That of UTF-8 or of UTF-16.
bool StartsWithByteOrderMark(const std::filesystem::path& path) {
  std::string start(kByteOrderMark.size(), '\0');
  OpenInput(path)->Read(start);
  return start == kByteOrderMark || start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF");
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
      PromptRowParser parser(file, options_);
      while (const std::optional<RawRecord> raw = reader->Next()) visit(parser.Parse(*raw));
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

TableStyle PromptFiles::Style() const {
  const DataFile& file = files_.at(0);
  TableStyle style = {.has_byte_order_mark = file.format == DataFormat::kWorkbook ||
                                             StartsWithByteOrderMark(file.path)};
  if (file.format != DataFormat::kTable) return style;
  const TableReader table(file.path, options_.columns);
  style.declares_separator = table.declares_separator();
  // Whoever has tabs and asks for CSV wants the table converted.
  if (table.separator() != '\t' || style.declares_separator) style.separator = table.separator();
  return style;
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
