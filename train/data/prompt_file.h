#pragma once

#include <filesystem>

#include "evals/generation/continuation.h"
#include "train/data/data_format.h"
#include "util/records/record.h"

namespace lapidary {

struct TableStyle;

// What the model is to be given of a record: all but its last reply. Nothing if that asks nothing.
PromptText WithoutReply(Record record);
// A text becomes a user's message. Token ids, and nothing, give no chat.
std::optional<Chat> AsChat(const PromptText& text);

// How files of prompts are read.
ReadingOptions PromptReading(ColumnOptions columns = {});

struct PromptRow {
  OrderedJson values;  // A line of text has one, as "text".
  PromptText prompt;
  std::string source;
  std::string ignored_columns;
  std::optional<std::vector<std::string>> labels;  // With a label column, unless its cell is empty.
};

// Has a row for each record, or for each line of running text, blank or not. A key that a JSON
// record needs, and that another in its file has, counts as empty where it is missing.
class PromptFiles {
 public:
  PromptFiles(const std::vector<std::filesystem::path>& paths, ReadingOptions options);

  void ForEach(const std::function<void(PromptRow)>& visit) const;
  // For a table that the spreadsheet which saved the first file will open rightly.
  TableStyle Style() const;

 private:
  ReadingOptions options_;
  std::vector<DataFile> files_;
};

// All their prompts. It sets no format.
TextPrompts ReadPrompts(const std::filesystem::path& path, const ColumnOptions& columns = {});

}  // namespace lapidary
