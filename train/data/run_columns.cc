#include "train/data/run_columns.h"

#include "train/data/data_files.h"
#include "util/error.h"
#include "util/io/json.h"
#include "util/job.h"

namespace lapidary {
namespace {

// Nothing if it has no records. Exporters of JSON leave out the keys of empty cells.
std::optional<bool> HasColumns(const DataFile& file, const ReadingOptions& reading) {
  std::optional<bool> has_columns;
  const std::unique_ptr<RecordReader> reader = OpenRecords(file, reading);
  while (const std::optional<RawRecord> raw = reader->Next()) {
    ThrowIfStopped();
    const OrderedJson record = ParseOrderedJson(raw->json, "");
    std::vector<std::string> names;
    for (const auto& member : record.items()) names.push_back(member.key());
    has_columns = NamesAShape(names, reading.columns);
    if (*has_columns || file.format != DataFormat::kJson) break;
  }
  return has_columns;
}

// Whether there are records, and each file has one with the columns that `reading` names.
bool HaveColumns(const std::vector<std::filesystem::path>& paths, const ReadingOptions& reading) {
  bool has_records = false;
  try {
    for (const DataFile& file :
         FindDataFiles(paths, reading, {.purpose = Purpose::kTest, .is_quiet = true})) {
      if (file.format == DataFormat::kRunningText || file.format == DataFormat::kDocuments)
        continue;
      const std::optional<bool> has_columns = HasColumns(file, reading);
      if (has_columns == false) return false;
      has_records = has_records || has_columns.has_value();
    }
  } catch (const Error&) {
    return false;  // Whatever reads it next names the fault.
  }
  return has_records;
}

}  // namespace

ColumnOptions ColumnsAsTrained(const RunFacts& run, const std::vector<std::filesystem::path>& paths,
                               const ReadingOptions& reading) {
  if (reading.columns.any_named() && !reading.columns.classifies) return reading.columns;
  ReadingOptions trial = reading;
  ColumnOptions& columns = trial.columns;
  if (columns.prompt.empty()) columns.prompt = run.prompt_column;
  if (columns.label.empty()) columns.label = run.label_column;
  if (columns.label_separator.empty()) columns.label_separator = run.label_separator;
  columns.response = run.response_column;
  columns.text = run.text_column;
  if (columns.any_named() && HaveColumns(paths, trial)) return columns;
  columns.response.clear();
  columns.label = reading.columns.label;
  if (!columns.needs_reply && columns.any_named() && HaveColumns(paths, trial)) return columns;
  // A classifier gives a label for anything, so no other column may stand in for its text unasked.
  return columns.classifies ? columns : reading.columns;
}

DataOptions WithColumnsAsTrained(const RunFacts& run, DataOptions options) {
  ReadingOptions reading = ReadingOf(options);
  reading.columns.classifies = !run.label_column.empty() && options.text_column.empty();
  const ColumnOptions columns = ColumnsAsTrained(run, options.paths, reading);
  options.label_column = columns.label;
  options.label_separator = columns.label.empty() ? "" : columns.label_separator;
  options.prompt_column = columns.prompt;
  options.response_column = columns.response;
  options.text_column = columns.text;
  return options;
}

}  // namespace lapidary
