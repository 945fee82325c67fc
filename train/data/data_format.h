#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "util/records/columns.h"
#include "util/records/raw_record.h"

// What one file holds, which follows from its name and its content alone, and how to read that.
namespace lapidary {

class BadItems;

// How the user wants files to be found and read.
struct ReadingOptions {
  ColumnOptions columns;
  std::vector<std::string> exclude;  // Paths, or shell patterns for names and paths.
  std::string document_separator;    // Makes running text into records.
  bool as_text = false;              // Every text file is running text.
  bool skip_bad = false;
  bool allows_pipes = false;
  bool names_labels = true;  // Whether Parquet's class labels are names or numbers.
};

enum class DataFormat : uint8_t {
  kRunningText,
  kJson,
  kTable,
  kDocuments,  // Text with separators.
  kParquet,
  kArrow,
  kWorkbook,
  // These two hold no data.
  kBlank,
  kBinary,
};

struct DataFile {
  std::filesystem::path path;
  DataFormat format = DataFormat::kRunningText;
  int32_t sheet = 0;           // In a workbook, from 1.
  bool is_validation = false;  // The data set has it as its validation split.
};

// In lower case, less one for compression: ".jsonl" for a.JSONL.gz.
std::string ContentExtension(const std::filesystem::path& path);
// Whether that extension is for records.
bool IsNamedAsRecords(const std::filesystem::path& path);

// Throws for a file that is meant as data, but cannot be read.
DataFormat FormatOf(const std::filesystem::path& path, const ReadingOptions& options);
[[noreturn]] void RefuseBinary(const std::filesystem::path& path);

// For any format of data but running text.
std::unique_ptr<RecordReader> OpenRecords(const DataFile& file, const ReadingOptions& options);

// Gives the file's records to `visit`, until it returns false. Each has its index, in which those
// that cannot be read count too. They go to `bad`, as do those for which `visit` throws an Error.
// Returns how many there were.
int64_t ForEachRecord(RecordReader& reader, BadItems& bad,
                      const std::function<bool(const RawRecord&, int64_t index)>& visit);

}  // namespace lapidary
