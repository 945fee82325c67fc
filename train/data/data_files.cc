#include "train/data/data_files.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <string>
#include <utility>

#include "util/error.h"
#include "util/io/json.h"
#include "util/log.h"
#include "util/text/records/json_reader.h"
#include "util/text/records/table_reader.h"
#include "util/text/text_reader.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

constexpr size_t kStartBytes = size_t{32} << 10;

std::string LowercaseExtension(const fs::path& path) {
  std::string extension = path.extension().string();
  for (char& letter : extension) {
    letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  }
  return extension;
}

bool IsBlankFile(const fs::path& path) {
  TextReader reader(path);
  std::string_view block = reader.Read(kStartBytes);
  while (!block.empty() && IsBlank(block)) {
    block = reader.Read(kStartBytes);
  }
  return block.empty();
}

// With an object of a known shape, or with two lines of objects.
bool StartsLikeJsonRecords(const fs::path& path, const ColumnOptions& columns) {
  try {
    JsonReader reader(path);
    const std::optional<RawRecord> first = reader.Next();
    if (!first) return false;
    const OrderedJson object = ParseOrderedJson(first->json, "");
    std::vector<std::string> names;
    for (const auto& member : object.items()) names.push_back(member.key());
    const bool is_line = !reader.in_array() && first->json.find('\n') == std::string_view::npos;
    return NamesAShape(names, columns) || (is_line && reader.Next());
  } catch (const Error&) {
    return false;
  }
}

// Files in a folder that got the same treatment, to be mentioned in one line.
class Tally {
 public:
  void Add(const fs::path& path) {
    if (count_++ == 0) first_ = path;
  }
  void Report(std::string_view treatment) const {
    if (count_ > 0) Log("{}: {}, such as {}", treatment, count_, first_.string());
  }

 private:
  int64_t count_ = 0;
  fs::path first_;
};

class Finder {
 public:
  Finder(const fs::path& run_folder, const ColumnOptions& columns,
         const std::vector<DataFile>& taken)
      : columns_(&columns) {
    if (!run_folder.empty() && fs::exists(run_folder)) run_folder_ = fs::canonical(run_folder);
    for (const DataFile& file : taken) taken_.insert(fs::canonical(file.path));
  }

  void AddNamed(const fs::path& path) {
    const std::string name = path.string();
    Require(fs::exists(path), "cannot read {}: no such file or folder", name);
    Require(fs::is_directory(path) || fs::is_regular_file(path),
            "{} is not a regular file or a folder; data is read more than once, so save it to a "
            "file",
            name);
    const fs::path real = fs::canonical(path);
    Require(!InRunFolder(real), "{} is within the run's own folder; choose another --out", name);
    if (fs::is_directory(path)) {
      if (seen_.insert(real).second) AddFolder(path);
      return;
    }
    Require(!IsBinaryFile(path),
            "{} is binary (it has zero bytes), not UTF-8 text; save UTF-16 text as UTF-8, unpack a "
            "gzip or zip archive, and export Parquet or a spreadsheet as JSONL or UTF-8 CSV",
            name);
    Require(!IsBlankFile(path), "{} is empty; it must hold text or records", name);
    if (seen_.insert(real).second) AddFile(path, /*named=*/true);
  }

  std::vector<DataFile> Finish() && {
    // Among source code or notes they are more of the same. On their own they are meant as records,
    // and reading them will say what they lack.
    const auto texts = std::ranges::count(files_, DataFormat::kRunningText, &DataFile::format);
    if (texts > std::ssize(shapeless_) && !columns_->any_named()) {
      for (const size_t index : shapeless_) {
        files_[index].format = DataFormat::kRunningText;
        structured_.Add(files_[index].path);
      }
    }
    binary_.Report("skipped binary files");
    empty_.Report("skipped empty files");
    special_.Report("skipped broken links and special files");
    structured_.Report("JSON, CSV and TSV files read as running text, not as records");
    return std::move(files_);
  }

 private:
  bool InRunFolder(const fs::path& real) const {
    return !run_folder_.empty() &&
           std::ranges::mismatch(run_folder_, real).in1 == run_folder_.end();
  }

  void AddFolder(const fs::path& folder) {
    std::vector<fs::path> entries(fs::directory_iterator(folder), {});
    std::ranges::sort(entries);
    for (const fs::path& path : entries) {
      if (path.filename().string().starts_with('.')) continue;
      std::error_code unresolved;
      const fs::file_status status = fs::status(path, unresolved);
      if (!fs::is_directory(status) && !fs::is_regular_file(status)) {
        special_.Add(path);
        continue;
      }
      const fs::path real = fs::canonical(path);
      if (InRunFolder(real) || taken_.contains(real) || !seen_.insert(real).second) continue;
      if (fs::is_directory(status)) {
        if (!fs::exists(path / kRunFile)) AddFolder(path);
      } else if (IsBinaryFile(path)) {
        binary_.Add(path);
      } else if (IsBlankFile(path)) {
        empty_.Add(path);
      } else {
        AddFile(path, /*named=*/false);
      }
    }
  }

  void AddFile(const fs::path& path, bool named) {
    const std::string extension = LowercaseExtension(path);
    DataFormat format = DataFormat::kRunningText;
    if (extension == ".jsonl" || extension == ".ndjson" || StartsLikeJsonRecords(path, *columns_)) {
      format = DataFormat::kJson;
    } else if (extension == ".json") {
      format = DataFormat::kJson;
      if (!named) shapeless_.push_back(files_.size());
    } else if (extension == ".csv" || extension == ".tsv") {
      format = DataFormat::kTable;
      if (!named && !HasKnownHeader(path, *columns_)) shapeless_.push_back(files_.size());
    } else if (StartsLikeTable(path, *columns_)) {
      format = DataFormat::kTable;
    }
    files_.push_back({.path = path, .format = format});
  }

  const ColumnOptions* columns_;
  fs::path run_folder_;
  std::set<fs::path> taken_;
  std::set<fs::path> seen_;
  std::vector<DataFile> files_;
  std::vector<size_t> shapeless_;  // JSON, CSV and TSV files of no known shape, found in folders.
  Tally binary_;
  Tally empty_;
  Tally special_;
  Tally structured_;
};

}  // namespace

std::vector<DataFile> FindDataFiles(const std::vector<fs::path>& paths, const fs::path& run_folder,
                                    const ColumnOptions& columns,
                                    const std::vector<DataFile>& taken) {
  try {
    Finder finder(run_folder, columns, taken);
    for (const fs::path& path : paths) finder.AddNamed(path);
    std::vector<DataFile> files = std::move(finder).Finish();
    if (files.empty() && !paths.empty()) Fail("{} holds no text files", paths.front().string());
    return files;
  } catch (const fs::filesystem_error& error) {
    Fail("cannot read {}: {}", error.path1().string(), error.code().message());
  }
}

}  // namespace lapidary
