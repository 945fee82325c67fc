#include "train/data/data_format.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "train/data/tally.h"
#include "train/data/word_list.h"
#include "util/io/input.h"
#include "util/io/json.h"
#include "util/records/binary_formats.h"
#include "util/records/column_choice.h"
#include "util/records/document_reader.h"
#include "util/records/json_reader.h"
#include "util/records/table_reader.h"
#include "util/records/text_reader.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

// Lists of extensions, each between spaces.
constexpr std::string_view kCompressed = " .gz .gzip .zst .zstd .xz ";
constexpr std::string_view kJson = " .jsonl .ndjson .json ";
constexpr std::string_view kTables = " .csv .tsv ";
constexpr std::string_view kParquet = " .parquet .pq ";
constexpr std::string_view kArrow = " .arrow .feather ";
constexpr std::string_view kWorkbooks = " .xlsx .xlsm ";
constexpr std::string_view kArchives = " .zip .tar .tgz .txz .7z .rar .bz2 .lz4 .lzma .br ";
constexpr std::string_view kOtherSheets = " .xls .xlsb .ods .numbers ";
constexpr std::string_view kOtherData =
    " .pkl .pickle .npy .npz .h5 .hdf5 .orc .avro .sqlite .tfrecord .tfrecords .mds ";

std::string LowercaseExtension(const fs::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension) {
    letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  }
  return extension;
}

void RequireSupported(const fs::path& path, const std::string& extension) {
  const std::string name = path.string();
  Require(!IsAmong(extension, kArchives),
          "{} is a {} archive; unpack it, or compress each file with gzip, zstd or xz", name,
          extension);
  Require(!IsAmong(extension, kOtherSheets),
          "{} is a spreadsheet in {} format; save it as .xlsx or CSV", name, extension);
  Require(!IsAmong(extension, kOtherData),
          "{} is in {} format; save it as Parquet, JSON lines or CSV", name, extension);
}

std::optional<DataFormat> BinaryFormatOf(const fs::path& path, const std::string& extension) {
  std::string start(64, '\0');
  start.resize(OpenInput(path)->Read(start));
  Require(!start.starts_with("version https://git-lfs"),
          "{} is only a Git LFS pointer; fetch its content with git lfs pull", path.string());
  const bool is_binary = start.find('\0') != std::string::npos;
  if (IsAmong(extension, kParquet) || start.starts_with("PAR1\x15")) return DataFormat::kParquet;
  if (IsAmong(extension, kArrow) || (is_binary && start.starts_with("ARROW1")) ||
      (IsPipe(path) && start.starts_with("\xFF\xFF\xFF\xFF"))) {
    return DataFormat::kArrow;
  }
  if (IsAmong(extension, kWorkbooks) || (IsPipe(path) && start.starts_with("PK\3\4")))
    return DataFormat::kWorkbook;
  Require(!start.empty() || !IsAmong(LowercaseExtension(path), kCompressed),
          "{} is empty, which a compressed file never is; download it again", path.string());
  return std::nullopt;
}

bool IsBlankFile(TextReader& text) {
  for (size_t bytes = 1024; bytes <= kMaxRecordBytes; bytes *= 2) {
    const std::string_view start = text.Peek(bytes);
    if (!IsBlank(start) || start.size() < bytes) return IsBlank(start);
  }
  Fail("{} starts with more than the limit of {} MiB of blank space", text.path().string(),
       kMaxRecordBytes >> 20);
}

// As {"text": does. That decides for a first record too broken or too long to parse.
bool StartsWithKnownKey(std::string_view start, const ColumnOptions& columns) {
  for (const char mark : {'{', '"'}) {
    const size_t found = start.find_first_not_of(" \t\n[");
    if (found == std::string_view::npos || start[found] != mark) return false;
    start.remove_prefix(found + 1);
  }
  const size_t end = start.find("\":");
  return end != std::string_view::npos && MayBeUsed(start.substr(0, end), columns);
}

// With an object of a known shape, or with two lines of objects.
bool StartsLikeJsonRecords(TextReader& text, const ColumnOptions& columns) {
  const std::string_view start = text.Peek(1024);
  if (start.find('{') == std::string_view::npos) return false;
  try {
    JsonReader reader(text.path());
    const std::optional<RawRecord> first = reader.Next();
    if (!first) return false;
    const OrderedJson object = ParseOrderedJson(first->json, "");
    std::vector<std::string> names;
    for (const auto& member : object.items()) names.push_back(member.key());
    const bool is_line = !reader.in_array() && first->json.find('\n') == std::string_view::npos;
    return NamesAShape(names, columns) || (is_line && reader.Next());
  } catch (const Error&) {
    return StartsWithKnownKey(start, columns);
  }
}

}  // namespace

std::string ContentExtension(const fs::path& path) {
  const std::string extension = LowercaseExtension(path);
  return IsAmong(extension, kCompressed) ? LowercaseExtension(path.stem()) : extension;
}

bool IsNamedAsRecords(const fs::path& path) {
  const std::string extension = ContentExtension(path);
  return std::ranges::any_of(std::array{kJson, kTables, kParquet, kArrow, kWorkbooks},
                             [&](std::string_view list) { return IsAmong(extension, list); });
}

DataFormat FormatOf(const fs::path& path, const ReadingOptions& options) {
  constexpr size_t kStartBytes = size_t{64} << 10;
  const std::string extension = ContentExtension(path);
  RequireSupported(path, extension);
  if (const std::optional<DataFormat> format = BinaryFormatOf(path, extension)) return *format;
  if (IsHeld(path)) return DataFormat::kJson;

  TextReader text(path);
  const bool is_meant_as_data = IsNamedAsRecords(path) || extension == ".txt" ||
                                IsAmong(LowercaseExtension(path), kCompressed);
  try {
    if (text.Peek(kStartBytes).find('\0') != std::string_view::npos) RefuseBinary(path);
  } catch (const Error&) {
    if (is_meant_as_data) throw;
    return DataFormat::kBinary;
  }
  if (IsBlankFile(text)) return DataFormat::kBlank;
  if (!options.as_text) {
    if (IsAmong(extension, kJson) || StartsLikeJsonRecords(text, options.columns))
      return DataFormat::kJson;
    const bool may_be_prose = !options.columns.any_named() && !IsPipe(path);
    if (IsAmong(extension, kTables) || StartsLikeTable(path, options.columns, may_be_prose))
      return DataFormat::kTable;
  }
  return options.document_separator.empty() ? DataFormat::kRunningText : DataFormat::kDocuments;
}

void RefuseBinary(const fs::path& path) {
  Fail(
      "{} is binary (it has zero bytes), not UTF-8 text; save text as UTF-8, or as UTF-16 with a "
      "byte-order mark",
      path.string());
}

std::unique_ptr<RecordReader> OpenRecords(const DataFile& file, const ReadingOptions& options) {
  switch (file.format) {
    case DataFormat::kJson:
      return std::make_unique<JsonReader>(file.path);
    case DataFormat::kTable:
    case DataFormat::kWorkbook:
      return std::make_unique<TableReader>(file.path, options.columns, file.sheet);
    case DataFormat::kDocuments:
      return std::make_unique<DocumentReader>(file.path, options.document_separator);
    case DataFormat::kParquet:
    case DataFormat::kArrow:
      return OpenArrow(file.path, file.format == DataFormat::kParquet, options.columns,
                       options.names_labels);
    default:
      Fail("{} is running text, but records are needed, as in JSONL or CSV", file.path.string());
  }
}

int64_t ForEachRecord(RecordReader& reader, BadItems& bad,
                      const std::function<bool(const RawRecord&, int64_t index)>& visit) {
  for (int64_t index = 0;; ++index) {
    std::optional<RawRecord> raw;
    try {
      raw = reader.Next();
      if (!raw) return index;
      if (!visit(*raw, index)) return index + 1;
    } catch (const Error& error) {
      if (!raw && dynamic_cast<const BadItem*>(&error) == nullptr) throw;
      index == 0 ? bad.AddFirstRecord(error) : bad.AddRecord(error);
    }
  }
}

}  // namespace lapidary
