// The module that reads .xlsx workbooks: zip archives of XML parts, as ECMA-376 lays them out.

#include <algorithm>
#include <charconv>
#include <format>
#include <map>
#include <optional>
#include <stdexcept>
#include <utility>

#include "util/records/modules/module.h"
#include "util/records/modules/workbook_cells.h"
#include "util/records/modules/workbook_part.h"
#include "util/records/raw_record.h"

namespace lapidary {
namespace {

namespace fs = std::filesystem;

// A sheet's size.
constexpr int64_t kMaxRows = 1 << 20;
constexpr int64_t kMaxColumns = 1 << 14;
constexpr size_t kMaxSharedBytes = size_t{1} << 30;

int64_t ToInteger(std::string_view text, int64_t otherwise) {
  std::from_chars(text.begin(), text.end(), otherwise);
  return otherwise;
}

bool IsTrue(std::string_view text) { return text == "1" || text == "true"; }

void Parse(const fs::path& path, const std::string& part, XmlHandlers handlers) {
  WorkbookPart(path, part, std::move(handlers)).ParseRest();
}

// The parts that `part` points to, each under its id and under the last word of its type.
std::map<std::string, std::string> ReadRelationships(const fs::path& path, const fs::path& part) {
  std::map<std::string, std::string> targets;
  const auto start = [&](std::string_view name, Attributes attributes) {
    if (name != "Relationship") return;
    const std::string target =
        (part.parent_path() / attributes["Target"]).lexically_normal().relative_path();
    targets["id " + std::string(attributes["Id"])] = target;
    targets[fs::path(attributes["Type"]).filename()] = target;
  };
  Parse(path, part.parent_path() / "_rels" / (part.filename().string() + ".rels"), {start});
  return targets;
}

struct Workbook {
  explicit Workbook(const fs::path& path) {
    const std::string part = ReadRelationships(path, "")["officeDocument"];
    std::map<std::string, std::string> targets = ReadRelationships(path, part);
    shared_strings_part = targets["sharedStrings"];
    styles_part = targets["styles"];
    const auto start = [&](std::string_view name, Attributes attributes) {
      if (name == "workbookPr") counts_from_1904 = IsTrue(attributes["date1904"]);
      if (name == "calcPr") is_uncalculated = IsTrue(attributes["fullCalcOnLoad"]);
      if (name != "sheet") return;
      sheets.push_back({.name = Unescaped(attributes["name"]),
                        .is_hidden = attributes["state"].ends_with("idden")});  // Or "veryHidden".
      sheet_parts.push_back(targets["id " + std::string(attributes["id"])]);
    };
    Parse(path, part, {start});
    if (sheets.empty()) throw std::runtime_error("it has no sheets");
  }

  std::vector<Sheet> sheets;
  std::vector<std::string> sheet_parts;
  std::string shared_strings_part;  // Each is empty if there is none.
  std::string styles_part;
  bool counts_from_1904 = false;
  bool is_uncalculated = false;  // A program wrote it, and may have saved 0 for any formula.
};

// By the index that cells give.
std::vector<NumberStyle> ReadStyles(const fs::path& path, const std::string& part) {
  std::vector<NumberStyle> styles;
  std::map<int64_t, NumberStyle> own_formats;
  std::string list;  // Other lists have elements of the same names.
  const auto start = [&](std::string_view name, Attributes attributes) {
    const int64_t id = ToInteger(attributes["numFmtId"], 0);
    if (name == "numFmts" || name == "cellXfs") list = name;
    if (list == "numFmts" && name == "numFmt")
      own_formats[id] = NumberStyle::Of(id, attributes["formatCode"]);
    if (list == "cellXfs" && name == "xf")
      styles.push_back(own_formats.contains(id) ? own_formats[id] : NumberStyle::Of(id, ""));
  };
  const auto end = [&](std::string_view name) {
    if (name == list) list.clear();
  };
  if (!part.empty()) Parse(path, part, {.start = start, .end = end});
  return styles;
}

// Collects a cell's value, or the runs of a string without their phonetic readings.
class Content {
 public:
  void Start(std::string_view name) {
    if (name == "rPh") in_reading_ = true;
    in_text_ = (name == "t" || name == "v") && !in_reading_;
  }
  void Add(std::string_view text) {
    if (in_text_) text_ += text;
  }
  void End(std::string_view name) {
    if (name == "rPh") in_reading_ = false;
    in_text_ = false;
  }
  std::string Take() { return Unescaped(std::exchange(text_, {})); }

 private:
  std::string text_;
  bool in_text_ = false;
  bool in_reading_ = false;
};

// The strings that cells refer to by index. They are read only as far as they are asked for, so
// that a look at a sheet's first rows is quick.
class SharedStrings {
 public:
  SharedStrings(const fs::path& path, const std::string& part) {
    if (part.empty()) return;
    part_.emplace(path, part,
                  XmlHandlers{[this](std::string_view name, Attributes) { content_.Start(name); },
                              [this](std::string_view text) { content_.Add(text); },
                              [this](std::string_view name) { End(name); }});
  }

  std::string_view At(int64_t index) {
    while (index + 1 >= std::ssize(starts_) && part_ && part_->ParseBlock()) {
    }
    if (index < 0 || index + 1 >= std::ssize(starts_))
      throw std::runtime_error("a cell refers to a string that is not there");
    return std::string_view(all_).substr(starts_[index], starts_[index + 1] - starts_[index]);
  }

  // The archive's checksum is checked only at the part's end.
  void Finish() {
    if (part_) part_->ParseRest();
  }

 private:
  void End(std::string_view name) {
    content_.End(name);
    if (name != "si") return;
    all_ += content_.Take();
    starts_.push_back(all_.size());
    part_->EndItem();
    if (all_.size() + starts_.size() * sizeof(std::string) > kMaxSharedBytes) {
      throw std::runtime_error(std::format(
          "its strings expand past the limit of {} GiB; save it as CSV", kMaxSharedBytes >> 30));
    }
  }

  Content content_;
  std::optional<WorkbookPart> part_;
  std::string all_;
  std::vector<size_t> starts_ = {0};
};

// From 0, for a reference such as "AB12", or `otherwise` if it has no letters.
int64_t ColumnOf(std::string_view reference, int64_t otherwise) {
  int64_t number = 0;
  for (const char letter : reference.substr(0, 4)) {
    if (letter < 'A' || letter > 'Z') break;
    number = 26 * number + (letter - 'A' + 1);
  }
  return number > 0 ? number - 1 : otherwise;
}

class SheetAsCsv : public ByteStream {
 public:
  SheetAsCsv(const fs::path& path, const Workbook& workbook, size_t index)
      : number_(index + 1),
        counts_from_1904_(workbook.counts_from_1904),
        is_uncalculated_(workbook.is_uncalculated),
        styles_(ReadStyles(path, workbook.styles_part)),
        strings_(path, workbook.shared_strings_part),
        part_(path, workbook.sheet_parts.at(index),
              {[this](std::string_view name, Attributes attributes) { Start(name, attributes); },
               [this](std::string_view text) { content_.Add(text); },
               [this](std::string_view name) { End(name); }}) {}

  size_t Read(std::span<char> buffer) override {
    while (csv_.size() - next_ < buffer.size()) {
      csv_.erase(0, std::exchange(next_, 0));
      if (part_.ParseBlock()) continue;
      if (!csv_.empty()) strings_.Finish();
      break;
    }
    const size_t count = csv_.copy(buffer.data(), buffer.size(), next_);
    next_ += count;
    return count;
  }

 private:
  void Start(std::string_view name, Attributes attributes) {
    content_.Start(name);
    if (name == "row") {
      const int64_t before = row_;
      row_ = ToInteger(attributes["r"], before + 1);
      if (row_ <= before || row_ > kMaxRows) Refuse("its rows are out of order, or too many");
      column_ = -1;
    } else if (name == "c") {
      const int64_t before = column_;
      column_ = ColumnOf(attributes["r"], before + 1);
      if (column_ <= before || column_ >= kMaxColumns)
        Refuse("its cells are out of order, or too many");
      type_ = attributes["t"];
      style_ = ToInteger(attributes["s"], 0);
      has_formula_ = false;
      content_.Take();
    } else if (name == "f") {
      has_formula_ = true;
    }
  }

  void End(std::string_view name) {
    content_.End(name);
    if (name == "c") AddCell(CellText(content_.Take()));
    if (name != "row") return;
    if (filled_row_ == row_) csv_ += '\n';
    part_.EndItem();
  }

  std::string CellText(std::string stored) {
    if (has_formula_ && (stored.empty() ? type_ != "str" : is_uncalculated_ && stored == "0")) {
      Refuse(
          "a formula has no saved value; recalculate it in a spreadsheet program, and save it "
          "again");
    }
    if (stored.empty() || type_ == "e") return "";  // An error, such as #N/A.
    if (type_ == "s") return std::string(strings_.At(ToInteger(stored, -1)));
    if (type_ == "b") return stored == "0" ? "FALSE" : "TRUE";
    if (type_ == "d") {
      std::ranges::replace(stored, 'T', ' ');
      return stored.substr(0, stored.find(" 00:00:00"));
    }
    if (!type_.empty() && type_ != "n") return stored;
    const bool is_styled = style_ >= 0 && style_ < std::ssize(styles_);
    return NumberText(stored, is_styled ? styles_[style_] : NumberStyle(), counts_from_1904_);
  }

  void AddCell(std::string_view text) {
    if (text.empty()) return;
    if (filled_row_ < row_) {
      csv_.append(row_ - filled_row_ - 1, '\n');
      filled_row_ = row_;
      filled_column_ = 0;
    }
    if (column_ < filled_column_) Refuse("a cell stands outside its row");
    csv_.append(column_ - filled_column_, ',');
    filled_column_ = column_;
    csv_ += '"';
    for (const char byte : text) csv_.append(byte == '"' ? 2 : 1, byte);
    csv_ += '"';
    // One block of XML can refer to a long string thousands of times.
    if (csv_.size() > 2 * kMaxRecordBytes)
      Refuse(std::format("it expands past the limit of {} MiB a row", kMaxRecordBytes >> 20));
  }

  [[noreturn]] void Refuse(std::string_view cause) const {
    throw std::runtime_error(std::format("in sheet {} row {}, {}", number_, row_, cause));
  }

  size_t number_;
  bool counts_from_1904_;
  bool is_uncalculated_;
  std::vector<NumberStyle> styles_;
  SharedStrings strings_;
  Content content_;
  WorkbookPart part_;
  std::string csv_;
  size_t next_ = 0;  // The first unread byte of csv_.

  // Of the cell that is being parsed. Rows count from 1.
  int64_t row_ = 0;
  int64_t column_ = -1;
  std::string type_;
  int64_t style_ = 0;
  bool has_formula_ = false;
  // Of the last cell that was written.
  int64_t filled_row_ = 0;
  int64_t filled_column_ = 0;
};

std::vector<Sheet> ListSheets(const fs::path& path) { return Workbook(path).sheets; }

std::unique_ptr<ByteStream> OpenSheet(const fs::path& path, size_t index) {
  return std::make_unique<SheetAsCsv>(path, Workbook(path), index);
}

}  // namespace

extern "C" const WorkbookModule kLapidaryWorkbook = {.list_sheets = ListSheets,
                                                     .open_sheet = OpenSheet};

}  // namespace lapidary
