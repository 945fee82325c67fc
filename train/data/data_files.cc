#include "train/data/data_files.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <set>
#include <string>
#include <utility>

#include "evals/run_facts.h"
#include "train/data/data_set_layout.h"
#include "train/data/tally.h"
#include "util/io/input.h"
#include "util/records/binary_formats.h"
#include "util/records/table_reader.h"
#include "util/records/text_reader.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

struct Found {
  DataFile file;
  std::string name;  // For messages.
  NamedSplit split = NamedSplit::kNone;
};

// A file, or a folder with the files under it. A page called "testing.md" is no split.
Sibling AsSibling(const fs::path& path, std::span<const Found> files) {
  const auto any = [&](const auto& test) {
    return std::ranges::any_of(files, [&](const Found& found) { return test(found.file.path); });
  };
  const bool is_file = files.size() == 1 && files.front().file.path == path;
  const std::string extension = path.extension();
  const bool is_page = extension.empty() || extension == ".md" || extension == ".rst";
  if (files.empty() || any(IsSourceCode) || (is_file && is_page)) return {};
  return {.name = path.filename(), .holds_records = any(IsNamedAsRecords)};
}

// The folders and files among `found` that are named after a configuration in the root's card, one
// for each.
std::set<fs::path> DeclaredParts(const fs::path& root, std::span<const Found> found) {
  std::set<std::string> names = ConfigurationsIn(root / "README.md");
  std::set<fs::path> parts;
  for (const Found& entry : found) {
    fs::path part = root;
    for (const fs::path& step : entry.file.path.lexically_relative(root)) {
      part /= step;
      if (names.erase(step) + names.erase(step.stem()) > 0) parts.insert(part);
    }
  }
  return parts;
}

// Configurations are often the same records in other forms, so only the user can say which to take.
void RefuseMixture(const fs::path& root, const std::set<fs::path>& configurations) {
  constexpr size_t kMostShown = 10;
  if (configurations.size() < 2) return;
  std::string shown;
  for (const fs::path& path : configurations | std::views::take(kMostShown))
    shown += (shown.empty() ? "" : ", ") + path.string();
  Fail("{} holds {} data sets or configurations ({}{}): name each one that you want instead",
       root.string(), configurations.size(), shown,
       configurations.size() > kMostShown ? ", ..." : "");
}

class Finder {
 public:
  Finder(const ReadingOptions& options, const FileSearch& search)
      : options_(&options),
        purpose_(search.purpose),
        knows_layouts_(search.knows_layouts),
        bad_(options.skip_bad) {
    if (!search.run_folder.empty() && fs::exists(search.run_folder))
      run_folder_ = fs::canonical(search.run_folder);
    for (const DataFile& file : search.taken) {
      if (fs::is_regular_file(file.path)) taken_.insert(fs::canonical(file.path));
    }
  }

  void AddNamed(const fs::path& path) {
    const std::string name = path.string();
    if (IsPipe(path)) {
      Require(options_->allows_pipes || IsHeld(path),
              "{} is not a regular file or a folder; a run reads its data again when it resumes, "
              "so save it to a file",
              name);
      AddNamedFile(path);
      return;
    }
    Require(fs::exists(path), "cannot read {}: no such file or folder", name);
    Require(fs::is_directory(path) || fs::is_regular_file(path),
            "{} is not a regular file or a folder", name);
    const fs::path real = fs::canonical(path);
    Require(!InRunFolder(real), "{} is within the run's own folder; choose another --out", name);
    // The shell may have put it among the training files, but not among the held-out ones.
    if (IsForTraining() && IsExcluded(path, "")) return;
    if (fs::is_directory(path)) {
      if (folders_.insert(real).second) AddFolder(path);
    } else if (used_.insert(real).second) {
      AddNamedFile(path);
    }
  }

  void Report() const {
    excluded_.Report(Format("left out by --exclude"));
    for (const std::string& pattern : options_->exclude) {
      if (IsForTraining() && !matched_.contains(pattern))
        Log("--exclude {} matches nothing in --data", QuoteName(pattern));
    }
    binary_.Report("skipped binary files");
    empty_.Report("skipped empty files");
    special_.Report("skipped broken links and special files");
    descriptions_.Report("files left out as they only describe the data");
    sheets_.Report("sheets left out as they are hidden, or have no known header");
    validation_.Report("files of the validation split, which are used to validate");
    constexpr auto kSplits =
        std::to_array<std::string_view>({"no", "the training", "the validation", "the test"});
    for (size_t split = 0; split < kSplits.size(); ++split)
      other_splits_[split].Report(Format("files left out as they are of {} split", kSplits[split]));
    bad_.Report();
  }

  const std::vector<DataFile>& files() const { return files_; }

 private:
  bool IsForTraining() const { return purpose_ <= Purpose::kTrainingAndValidation; }

  bool InRunFolder(const fs::path& real) const {
    return !run_folder_.empty() &&
           std::ranges::mismatch(run_folder_, real).in1 == run_folder_.end();
  }

  bool IsExcluded(const fs::path& path, const fs::path& root) {
    const auto matches = [&](std::string pattern) {
      while (pattern.ends_with('/')) pattern.pop_back();
      for (const fs::path& form :
           {path.filename(), path.lexically_relative(root), path.lexically_normal(), path}) {
        if (form == pattern || fnmatch(pattern.c_str(), form.c_str(), 0) == 0) return true;
      }
      std::error_code missing;
      return pattern.find('/') != std::string::npos && fs::equivalent(pattern, path, missing);
    };
    const auto found = std::ranges::find_if(options_->exclude, matches);
    if (found == options_->exclude.end()) return false;
    matched_.insert(*found);
    excluded_.Add(path);
    return true;
  }

  // By names alone, so that a split which is left out is never opened.
  std::vector<Found> Walk(const fs::path& folder, const fs::path& root) {
    std::vector<fs::path> entries(fs::directory_iterator(folder), {});
    std::ranges::sort(entries);
    std::vector<Found> all;
    std::vector<Sibling> siblings;
    std::vector<size_t> owners;  // For each of `all`, an index into `siblings`.
    for (const fs::path& path : entries) {
      std::vector<Found> files = WalkEntry(path, root);
      owners.resize(all.size() + files.size(), siblings.size());
      siblings.push_back(knows_layouts_ ? AsSibling(path, files) : Sibling());
      std::ranges::move(files, std::back_inserter(all));
    }
    const std::vector<NamedSplit> splits = SplitsOf(siblings);
    if (std::ranges::count(splits, NamedSplit::kTrain) > 0) parts_.insert(folder);
    for (size_t index = 0; index < all.size(); ++index)
      all[index].split = std::max(all[index].split, splits[owners[index]]);
    return all;
  }

  std::vector<Found> WalkEntry(const fs::path& path, const fs::path& root) {
    if (path.filename().string().starts_with('.') || IsExcluded(path, root)) return {};
    std::error_code unresolved;
    const fs::file_status status = fs::status(path, unresolved);
    if (fs::is_directory(status)) {
      const fs::path real = fs::canonical(path);
      if (InRunFolder(real) || fs::exists(path / kRunRecordFile) || !folders_.insert(real).second)
        return {};
      return Walk(path, root);
    }
    if (fs::is_regular_file(status)) {
      if (InRunFolder(fs::canonical(path)) || IsBookkeeping(path)) return {};
      return {{.file = {.path = path}, .name = path}};
    }
    if (!fs::exists(status) && IsNamedAsRecords(path)) {
      bad_.AddFile(Error(Format("{} is a link to a file that is not there", path.string())));
    } else {
      special_.Add(path);
    }
    return {};
  }

  void AddFolder(const fs::path& root) {
    parts_.clear();
    std::vector<Found> found = Walk(root, root);
    const bool has_card =
        fs::is_regular_file(root / "README.md") && IsDataSetCard(root / "README.md");
    RefuseMixture(root, parts_);
    if (has_card && knows_layouts_) RefuseMixture(root, DeclaredParts(root, found));
    const auto is_of_data_set = [](const Found& entry) {
      return entry.split != NamedSplit::kNone || IsNamedAsRecords(entry.file.path);
    };
    bool is_data_set = has_card || std::ranges::any_of(found, is_of_data_set);
    std::erase_if(found, [&](const Found& entry) {
      return !Validates(entry) && taken_.contains(fs::canonical(entry.file.path));
    });
    KeepWantedSplits(found);

    const size_t first = files_.size();
    for (const Found& entry : found) {
      if (!used_.insert(fs::canonical(entry.file.path)).second) continue;
      try {
        AddFile(entry.file, /*is_named=*/false);
      } catch (const Error& error) {
        bad_.AddFile(error);
      }
    }
    const auto is_text = [](const DataFile& file) {
      return file.format == DataFormat::kRunningText || file.format == DataFormat::kDocuments;
    };
    const std::span added = std::span(files_).subspan(first);
    const bool has_records = !std::ranges::all_of(added, is_text);
    is_data_set = knows_layouts_ && (has_records || (is_data_set && !options_->as_text));
    const auto descriptions = std::ranges::remove_if(added, [&](const DataFile& file) {
      const bool is_loading_script = has_card && has_records && file.path.extension() == ".py";
      if (!is_data_set || !is_text(file) || !(DescribesData(file.path) || is_loading_script))
        return false;
      descriptions_.Add(file.path);
      return true;
    });
    files_.resize(files_.size() - descriptions.size());
  }

  bool Validates(const Found& entry) const {
    return purpose_ == Purpose::kTrainingAndValidation && entry.split == NamedSplit::kValidation;
  }

  void KeepWantedSplits(std::vector<Found>& found) {
    const auto has = [&](NamedSplit split) {
      return std::ranges::count(found, split, &Found::split) > 0;
    };
    const bool gives_test =
        has(NamedSplit::kTest) && (purpose_ == Purpose::kTest || !has(NamedSplit::kValidation));
    if (!has(NamedSplit::kValidation) && !has(NamedSplit::kTest)) return;
    const auto is_wanted = [&](NamedSplit split) {
      if (purpose_ == Purpose::kTraining) return split <= NamedSplit::kTrain;
      if (purpose_ == Purpose::kTrainingAndValidation) return split <= NamedSplit::kValidation;
      return split == (gives_test ? NamedSplit::kTest : NamedSplit::kValidation);
    };
    std::erase_if(found, [&](const Found& entry) {
      if (is_wanted(entry.split)) return false;
      if (!DescribesData(entry.file.path))
        other_splits_[static_cast<size_t>(entry.split)].Add(entry.name);
      return true;
    });
    for (Found& entry : found) {
      if (!Validates(entry)) continue;
      entry.file.is_validation = true;
      validation_.Add(entry.name);
    }
  }

  void AddNamedFile(const fs::path& path) {
    try {
      AddFile({.path = path}, /*is_named=*/true);
    } catch (const Error& error) {
      bad_.AddFile(error);
    }
  }

  void AddFile(DataFile file, bool is_named) {
    file.format = FormatOf(file.path, *options_);
    if (file.format == DataFormat::kBinary) {
      if (is_named) RefuseBinary(file.path);
      binary_.Add(file.path);
    } else if (file.format == DataFormat::kBlank) {
      Require(!is_named, "{} is empty; it must hold text or records", file.path.string());
      empty_.Add(file.path);
    } else if (file.format == DataFormat::kWorkbook) {
      AddSheets(std::move(file));
    } else {
      files_.push_back(std::move(file));
    }
  }

  void AddSheets(DataFile file) {
    std::vector<Found> tables;
    std::vector<Sibling> siblings;
    std::vector<Found> others;
    for (const Sheet& sheet : ListSheets(file.path)) {
      ++file.sheet;
      if (TextReader(file.path, OpenSheet(file.path, file.sheet)).Peek(1).empty()) continue;
      const bool is_table =
          !sheet.is_hidden && HasKnownHeader(file.path, options_->columns, file.sheet);
      (is_table ? tables : others)
          .push_back({.file = file,
                      .name = Format("{} sheet {}", file.path.string(), QuoteName(sheet.name))});
      if (is_table) siblings.push_back({.name = sheet.name, .holds_records = true});
    }
    if (tables.empty()) {  // Reading them will say what they lack.
      Require(!others.empty(), "{} has only empty sheets", file.path.string());
      std::swap(tables, others);
    }
    for (const Found& other : others) sheets_.Add(other.name);
    const std::vector<NamedSplit> splits = SplitsOf(siblings);
    for (size_t index = 0; index < splits.size(); ++index) tables[index].split = splits[index];
    KeepWantedSplits(tables);
    for (Found& table : tables) files_.push_back(std::move(table.file));
  }

  const ReadingOptions* options_;
  Purpose purpose_;
  bool knows_layouts_;
  fs::path run_folder_;
  std::set<fs::path> taken_;
  std::set<fs::path> folders_;
  std::set<fs::path> used_;
  std::vector<DataFile> files_;
  BadItems bad_;
  std::set<std::string> matched_;  // The patterns that have excluded something.
  Tally excluded_;
  // The folders under the one being added that have splits of their own.
  std::set<fs::path> parts_;
  Tally binary_;
  Tally empty_;
  Tally special_;
  Tally descriptions_;
  Tally sheets_;
  Tally validation_;
  std::array<Tally, 4> other_splits_;  // For each NamedSplit.
};

}  // namespace

std::vector<DataFile> FindDataFiles(const std::vector<fs::path>& paths,
                                    const ReadingOptions& options, const FileSearch& search) {
  if (paths.empty()) return {};
  try {
    Finder finder(options, search);
    for (const fs::path& path : paths) finder.AddNamed(path);
    if (finder.files().empty() &&
        !search.taken.empty()) {  // Then one use is meant to be the other.
      FileSearch again = search;
      again.taken.clear();
      return FindDataFiles(paths, options, again);
    }
    if (!search.is_quiet) finder.Report();
    const std::vector<DataFile>& files = finder.files();
    Require(!files.empty(), "{} holds no text files or records to use", paths.front().string());
    return files;
  } catch (const fs::filesystem_error& error) {
    Fail("cannot read {}: {}", error.path1().string(), error.code().message());
  }
}

}  // namespace lapidary
