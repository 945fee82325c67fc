#include "train/data/data_set_layout.h"

#include <algorithm>
#include <cctype>
#include <set>
#include <string_view>

#include "train/data/data_format.h"
#include "train/data/word_list.h"
#include "util/io/json_values.h"
#include "util/records/text_reader.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

// The runs of letters and digits in a name, in lower case.
std::vector<std::string> WordsOf(std::string_view name) {
  std::vector<std::string> words(1);
  for (const uint8_t byte : name) {
    if (byte >= 0x80 || std::isalnum(byte) != 0) {
      words.back() += static_cast<char>(std::tolower(byte));
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

NamedSplit SplitOfWord(std::string_view word) {
  word = word.substr(0, word.find_last_not_of("0123456789") + 1);
  if (IsAmong(word, " train training ")) return NamedSplit::kTrain;
  if (IsAmong(word, " valid validation val dev eval evaluation ")) return NamedSplit::kValidation;
  return IsAmong(word, " test testing tests ") ? NamedSplit::kTest : NamedSplit::kNone;
}

struct SplitName {
  NamedSplit split = NamedSplit::kNone;
  bool is_first = false;  // No other word comes before the split's.
  std::string rest;       // The other words, less those of shards, versions and extensions.
};

SplitName ParseSplitName(const std::string& name) {
  const std::string extension = ContentExtension(name);
  SplitName parsed;
  for (const std::string& word : WordsOf(name)) {
    const NamedSplit split = SplitOfWord(word);
    if (split != NamedSplit::kNone && parsed.split == NamedSplit::kNone) {
      parsed.split = split;
      parsed.is_first = parsed.rest.empty();
    } else if (!word.empty() && word.find_first_of("0123456789") == std::string::npos &&
               '.' + word != extension && !IsAmong(word, " of gz gzip zst zstd xz ")) {
      parsed.rest += word + ' ';
    }
  }
  return parsed;
}

}  // namespace

std::vector<NamedSplit> SplitsOf(std::span<const Sibling> siblings) {
  std::vector<SplitName> names;
  std::set<std::string> training_rests;
  for (const Sibling& sibling : siblings) {
    names.push_back(ParseSplitName(sibling.name));
    if (names.back().split == NamedSplit::kTrain) training_rests.insert(names.back().rest);
  }
  std::vector<NamedSplit> splits(names.size());
  if (training_rests.empty()) return splits;
  for (size_t index = 0; index < names.size(); ++index) {
    // Beside train.jsonl, test_matched.jsonl is a split, but driving_test.jsonl is not.
    const auto& [split, is_first, rest] = names[index];
    if (rest.empty() || training_rests.contains(rest) ||
        (is_first && siblings[index].holds_records))
      splits[index] = split;
  }
  if (std::ranges::max(splits) <= NamedSplit::kTrain) std::ranges::fill(splits, NamedSplit::kNone);
  return splits;
}

bool IsSourceCode(const fs::path& file) {
  return IsAmong(
      ContentExtension(file),
      " .c .cc .cpp .cxx .h .hpp .cu .cuh .py .pyi .ipynb .js .jsx .mjs .ts .tsx .go .rs "
      ".java .kt .scala .swift .cs .rb .php .pl .lua .r .jl .hs .ml .ex .exs .erl .clj "
      ".dart .zig .m .sql .sh .bash .bat .ps1 .cmake .yaml .yml .toml .ini .cfg .log ");
}

bool DescribesData(const fs::path& file) {
  if (IsNamedAsRecords(file) || IsSourceCode(file)) return false;
  const std::string name = NormalName(file.stem().string());
  return IsAmong(WordsOf(name).front(), " readme license licence licenses copying ") ||
         IsAmong(name,
                 " notice citation changelog authors contributing copyright datasheet data_card "
                 "dataset_card md5sums sha256sums checksums ");
}

bool IsDataSetCard(const fs::path& file) {
  return file.filename() == "README.md" && TextReader(file).Peek(4) == "---\n";
}

std::set<std::string> ConfigurationsIn(const fs::path& card) {
  constexpr std::string_view kKey = "config_name:";
  constexpr std::string_view kPadding = " \t\r\"'";
  std::set<std::string> names;
  int fences = 0;
  for (const std::string& line : ReadLines(card)) {
    if (line == "---" && ++fences == 2) break;
    const size_t key = line.find(kKey);
    if (key == std::string::npos) continue;
    const size_t start = line.find_first_not_of(kPadding, key + kKey.size());
    if (start != std::string::npos)
      names.insert(line.substr(start, line.find_last_not_of(kPadding) + 1 - start));
  }
  return names;
}

bool IsBookkeeping(const fs::path& file) {
  const std::string name = file.filename();
  if (IsAmong(name, " dataset_info.json dataset_infos.json dataset_dict.json ")) return true;
  if (name.starts_with("~$")) return true;  // Excel's lock on an open workbook.
  return (name == "state.json" || (name.starts_with("cache-") && name.ends_with(".arrow"))) &&
         fs::exists(file.parent_path() / "dataset_info.json");
}

}  // namespace lapidary
