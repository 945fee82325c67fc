#include "util/text/records/table_reader.h"

#include <algorithm>
#include <compare>
#include <set>
#include <utility>

#include "util/error.h"
#include "util/io/json.h"

namespace lapidary {
namespace {

constexpr std::string_view kSeparators = ",\t;|";
// The header is looked for within both of these.
constexpr size_t kSampleRows = 64;
constexpr size_t kSampleBytes = size_t{256} << 10;
// Each record repeats the names.
constexpr size_t kMaxNameBytes = size_t{16} << 10;

// How much a row looks like the header. The members are in order of weight.
struct Likeness {
  bool names_shape = false;
  bool has_several_cells = false;
  int64_t rows_as_wide = -1;  // Among those that follow.

  auto operator<=>(const Likeness&) const = default;
};

struct Header {
  Likeness likeness;
  char separator = ',';
  size_t row = 0;
};

// Reads ahead only. Where rows are equally likely, the first is taken.
Header FindHeader(TextReader& text, std::string_view separators, size_t max_rows,
                  const ColumnOptions& options) {
  Header best;
  for (const char separator : separators) {
    std::vector<TableRow> rows;
    for (size_t at = 0;
         rows.size() < max_rows && at < kSampleBytes && text.ByteAt(at) != TextReader::kEnd;
         at = rows.back().end) {
      rows.push_back(ParseTableRow(text, at, separator, kSampleBytes));
    }
    for (auto row = rows.begin(); row != rows.end(); ++row) {
      if (row->FilledCells() == 0) continue;
      const Likeness likeness = {
          .names_shape = NamesAShape(row->cells, options),
          .has_several_cells = row->FilledCells() > 1,
          .rows_as_wide = std::count_if(row + 1, rows.end(), [&](const TableRow& later) {
            return later.cells.size() == row->cells.size() && !later.has_stray_quote;
          })};
      if (likeness <= best.likeness) continue;
      best = {.likeness = likeness,
              .separator = separator,
              .row = static_cast<size_t>(row - rows.begin())};
    }
  }
  return best;
}

// Excel's way to say which it is: a first line "sep=;".
std::optional<char> DeclaredSeparator(std::string_view start) {
  constexpr std::string_view kPrefix = "sep=";
  if (start.starts_with('"')) start.remove_prefix(1);
  if (!start.starts_with(kPrefix) || start.size() == kPrefix.size()) return std::nullopt;
  const char separator = start[kPrefix.size()];
  return kSeparators.find(separator) != std::string_view::npos ? std::optional(separator)
                                                               : std::nullopt;
}

std::string JsonString(std::string_view text) { return Json(text).dump(); }

}  // namespace

TableReader::TableReader(const std::filesystem::path& path, const ColumnOptions& options)
    : text_(path) {
  ReadHeader(options);
  std::set<std::string_view> seen;
  size_t name_bytes = 0;
  for (const std::string& cell : header_.cells) {
    Require(IsBlank(cell) || seen.insert(cell).second,
            "{} line {}: the header has two columns named {}; rename one", path.string(), line_,
            QuoteName(cell));
    names_.push_back(NormalName(cell));
    keys_.push_back(JsonString(cell));
    name_bytes += cell.size();
  }
  Require(name_bytes <= kMaxNameBytes && !header_.is_cut,
          "{} line {}: the header is longer than the limit of {} KiB; it must name the columns",
          path.string(), line_, kMaxNameBytes >> 10);
  while (!names_.empty() && names_.back().empty()) names_.pop_back();
  Skip(header_);
}

void TableReader::ReadHeader(const ColumnOptions& options) {
  std::string separators(kSeparators);
  if (const std::optional<char> declared = DeclaredSeparator(text_.Peek(8))) {
    separators = *declared;
    Skip(ParseTableRow(text_, 0, *declared, kSampleBytes));
  }
  const Header header = FindHeader(text_, separators, kSampleRows, options);
  separator_ = header.separator;
  header_ = ParseTableRow(text_, 0, separator_, kSampleBytes);
  for (size_t row = 0; row < header.row; ++row) {
    if (header_.FilledCells() > 0) ++title_rows_;
    Skip(header_);
    header_ = ParseTableRow(text_, 0, separator_, kSampleBytes);
  }
  // A row that was cut off may end inside a character.
  if (header_.is_cut) header_.cells.clear();
}

std::optional<RawRecord> TableReader::Next() {
  while (text_.ByteAt(0) != TextReader::kEnd) {
    const TableRow row = ParseTableRow(text_, 0, separator_, kMaxRecordBytes);
    Check(row);
    const RecordPlace place = {.line = line_};
    Skip(row);
    if (row.FilledCells() == 0 || RepeatsHeader(row)) continue;
    WriteJson(row);
    return RawRecord{.json = json_, .place = place};
  }
  return std::nullopt;
}

void TableReader::Skip(const TableRow& row) {
  text_.Read(row.end);
  line_ += row.lines;
}

void TableReader::Check(const TableRow& row) {
  const auto refuse = [&](std::string_view cause) {
    Fail("{}: {}", RecordPlace{.line = line_}.In(text_.path()), cause);
  };
  if (row.is_cut) {
    refuse(Format("the row is over the limit of {} MiB or {} cells", kMaxRecordBytes >> 20,
                  kMaxCells));
  }
  // Many programs write TSV with no quoting at all, so there a quote may be just text.
  const bool is_tsv = separator_ == '\t';
  if ((row.has_stray_quote && (!is_tsv || row.cells.size() < names_.size())) ||
      (is_tsv && ReadsAlsoWithoutQuotes(row))) {
    refuse(R"(a cell starts with a quote that is not closed where the cell ends; put the whole )"
           R"(cell in quotes, and write each quote inside it twice ("say ""hi""")"
           ")");
  }
  if (row.cells.size() > names_.size() &&
      !std::ranges::all_of(std::span(row.cells).subspan(names_.size()), IsBlank)) {
    refuse(Format(
        "the row has {} cells, but the header names {} columns; put quotes round a cell that "
        "holds {}",
        row.cells.size(), names_.size(), is_tsv ? "a tab" : QuoteName({&separator_, 1})));
  }
}

// Two bare quotes, one that starts a cell and one that ends a later cell, would swallow the rows
// between them. Each line then has just the tabs of a row, though some of them are in quotes.
bool TableReader::ReadsAlsoWithoutQuotes(const TableRow& row) {
  const auto has_tab = [](const std::string& cell) { return cell.find('\t') != std::string::npos; };
  if (std::ranges::none_of(row.cells, has_tab)) return false;
  size_t cells = 1;
  for (size_t at = 0; at < row.end; ++at) {
    const int byte = text_.ByteAt(at);
    if (byte == '\t') ++cells;
    if (byte != '\n' && byte != '\r' && byte != TextReader::kEnd) continue;
    if (std::exchange(cells, 1) != header_.cells.size()) return false;
  }
  return true;
}

bool TableReader::RepeatsHeader(const TableRow& row) const {
  return row.cells.size() >= names_.size() &&
         std::ranges::equal(names_, std::span(row.cells).first(names_.size()), {}, {}, NormalName);
}

void TableReader::WriteJson(const TableRow& row) {
  json_ = '{';
  for (size_t index = 0; index < names_.size(); ++index) {
    if (names_[index].empty()) continue;
    std::string_view cell = index < row.cells.size() ? row.cells[index] : std::string_view();
    if (index > 0 && header_.is_spaced && row.is_spaced && !cell.empty() && !row.is_quoted[index]) {
      cell.remove_prefix(1);
    }
    json_ += (json_.size() > 1 ? "," : "") + keys_[index] + ':' + JsonString(cell);
  }
  json_ += '}';
}

bool HasKnownHeader(const std::filesystem::path& path, const ColumnOptions& options) {
  TextReader text(path);
  return FindHeader(text, kSeparators, kSampleRows, options).likeness.names_shape;
}

bool StartsLikeTable(const std::filesystem::path& path, const ColumnOptions& options) {
  TextReader text(path);
  // Prose has commas, so without a hint from the user only tabs count.
  const Likeness likeness =
      FindHeader(text, options.any_named() ? kSeparators : "\t", 2, options).likeness;
  return likeness.names_shape && likeness.has_several_cells && likeness.rows_as_wide > 0;
}

}  // namespace lapidary
