#include "util/records/table_reader.h"

#include <algorithm>
#include <array>
#include <compare>
#include <optional>
#include <set>
#include <utility>

#include "util/error.h"
#include "util/io/json.h"
#include "util/io/json_values.h"
#include "util/records/binary_formats.h"
#include "util/records/column_choice.h"

namespace lapidary {
namespace {

class RowParser {
 public:
  RowParser(TextReader& text, size_t offset, char separator, size_t max_bytes)
      : text_(&text), separator_(separator), at_(offset), stop_(offset + max_bytes) {}

  TableRow Parse() && {
    // Files that were joined with cat each bring their own.
    if (std::ranges::equal(kByteOrderMark, std::array{At(at_), At(at_ + 1), At(at_ + 2)}, {},
                           [](uint8_t byte) { return int{byte}; })) {
      at_ += kByteOrderMark.size();
    }
    do {
      if (!row_.cells.empty() && At(at_) != ' ' && !EndsCell(at_)) row_.is_spaced = false;
      std::optional<std::string> quoted = ReadQuotedCell();
      row_.is_quoted.push_back(quoted.has_value());
      row_.cells.push_back(quoted ? std::move(*quoted) : ReadBareCell());
    } while (At(at_++) == separator_ && row_.cells.size() <= kMaxCells);
    row_.end = at_;
    row_.is_cut = at_ > stop_ || row_.cells.size() > kMaxCells;
    return std::move(row_);
  }

 private:
  int At(size_t offset) { return offset < stop_ ? text_->ByteAt(offset) : TextReader::kEnd; }

  bool EndsCell(size_t offset) {
    const int byte = At(offset);
    return byte == separator_ || byte == '\n' || byte == '\r' || byte == TextReader::kEnd;
  }

  size_t SkipSpaces(size_t offset) {
    while (At(offset) == ' ') ++offset;
    return offset;
  }

  // A failed attempt stops at the next odd run of quotes, and only such a run starts another long
  // one, so no byte is read more than twice.
  std::optional<std::string> ReadQuotedCell() {
    size_t at = separator_ == '\t' ? at_ : SkipSpaces(at_);
    if (At(at) != '"') return std::nullopt;
    std::string cell;
    for (int byte = 0; (byte = At(++at)) != TextReader::kEnd;) {
      if (byte == '"' && At(++at) != '"') {
        at = SkipSpaces(at);
        if (!EndsCell(at)) break;
        row_.lines += std::ranges::count(cell, '\n');
        at_ = at;
        return cell;
      }
      cell += byte == '\r' ? '\n' : static_cast<char>(byte);
    }
    if (At(at_) == '"') row_.has_stray_quote = true;
    return std::nullopt;
  }

  std::string ReadBareCell() {
    std::string cell;
    while (!EndsCell(at_)) cell += static_cast<char>(At(at_++));
    return cell;
  }

  TextReader* text_;
  char separator_;
  size_t at_;
  size_t stop_;
  TableRow row_;
};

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

// Whether the rows above a header of `width` cells, given by their filled cells, could be a table
// of their own. Titles and notes are narrower than the header, or few and set apart from it.
bool LooksLikeTable(std::span<const int64_t> filled_above, int64_t width) {
  constexpr int64_t kMostNotes = 2;
  const auto is_wide = [&](int64_t filled) { return filled >= width; };
  return std::ranges::count_if(filled_above, is_wide) > kMostNotes ||
         (width > 1 && !filled_above.empty() && is_wide(filled_above.back()));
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

TextReader OpenTable(const std::filesystem::path& path, int32_t sheet) {
  return {path, sheet > 0 ? OpenSheet(path, sheet) : OpenDecoded(path)};
}

std::string_view SeparatorsOf(int32_t sheet) { return sheet > 0 ? "," : kSeparators; }

}  // namespace

int64_t TableRow::FilledCells() const {
  return std::ssize(cells) - std::ranges::count_if(cells, IsBlank);
}

TableRow ParseTableRow(TextReader& text, size_t offset, char separator, size_t max_bytes) {
  return RowParser(text, offset, separator, max_bytes).Parse();
}

TableReader::TableReader(const std::filesystem::path& path, const ColumnOptions& options,
                         int32_t sheet)
    : text_(OpenTable(path, sheet)), sheet_(sheet), keeps_blank_rows_(!options.needs_reply) {
  ReadHeader(options);
  const std::string header_place = Here();
  Require(!header_.is_cut, "{}: the header is over the limit of {} KiB or {} cells", header_place,
          kSampleBytes >> 10, kMaxCells);
  Skip(header_);
  const std::vector<bool> is_kept = ChooseColumns(header_.cells, options);
  std::set<std::string_view> seen;
  size_t name_bytes = 0;
  for (size_t index = 0; index < header_.cells.size(); ++index) {
    const std::string& cell = header_.cells[index];
    names_.push_back(NormalName(cell));
    keys_.emplace_back();
    if (names_.back().empty() || !is_kept[index]) continue;
    Require(seen.insert(cell).second, "{}: the header has two columns named {}; rename one",
            header_place, QuoteName(cell));
    keys_.back() = JsonString(cell);
    name_bytes += cell.size();
  }
  Require(name_bytes <= kMaxNameBytes,
          "{}: the header is longer than the limit of {} KiB; it must name the columns",
          header_place, kMaxNameBytes >> 10);
  while (!names_.empty() && names_.back().empty()) names_.pop_back();
}

void TableReader::ReadHeader(const ColumnOptions& options) {
  std::string separators(SeparatorsOf(sheet_));
  if (const std::optional<char> declared = DeclaredSeparator(text_.Peek(8))) {
    separators = *declared;
    declares_separator_ = true;
    Skip(ParseTableRow(text_, 0, *declared, kSampleBytes));
  }
  const Header header = FindHeader(text_, separators, kSampleRows, options);
  separator_ = header.separator;
  std::vector<int64_t> filled_above;
  header_ = ParseTableRow(text_, 0, separator_, kSampleBytes);
  while (filled_above.size() < header.row) {
    filled_above.push_back(header_.FilledCells());
    if (filled_above.back() > 0) ++title_rows_;
    Skip(header_);
    header_ = ParseTableRow(text_, 0, separator_, kSampleBytes);
  }
  Require(options.any_named() || !LooksLikeTable(filled_above, header_.FilledCells()),
          "{}: it is unclear whether this row is the header, or a record under an earlier header. "
          "Name the header's columns with --prompt-column NAME --response-column NAME, or with "
          "--text-column NAME",
          Here());
}

std::optional<RawRecord> TableReader::Next() {
  for (size_t skipped = 0; text_.ByteAt(0) != TextReader::kEnd;) {
    const TableRow row = ParseTableRow(text_, 0, separator_, kMaxRecordBytes);
    skipped += row.end;
    if (row.is_cut || skipped > kMaxRecordBytes) {
      Fail("{}: the row, with the blank ones before it, is over the limit of {} MiB or {} cells",
           Here(), kMaxRecordBytes >> 20, kMaxCells);
    }
    const std::string fault = FindFault(row);
    const RecordPlace place = {.line = line_, .sheet = sheet_};
    Skip(row);
    if (!fault.empty()) Fail<BadItem>("{}: {}", place.In(text_.path()), fault);
    if (row.FilledCells() == 0 && !keeps_blank_rows_) {
      ++blank_rows_;
      continue;
    }
    if (RepeatsHeader(row, place)) continue;
    WriteJson(row);
    return RawRecord{.json = json_, .place = place};
  }
  return std::nullopt;
}

void TableReader::Skip(const TableRow& row) {
  line_ += sheet_ > 0 ? 1 : row.lines;
  text_.Read(row.end);
}

std::string TableReader::Here() const {
  return RecordPlace{.line = line_, .sheet = sheet_}.In(text_.path());
}

std::string TableReader::FindFault(const TableRow& row) {
  if (sheet_ > 0) return "";  // Each cell has its place, so one past the header is only unnamed.
  // Many programs write TSV with no quoting at all, so there a quote may be just text.
  const bool is_tsv = separator_ == '\t';
  if ((row.has_stray_quote && (!is_tsv || row.cells.size() < names_.size())) ||
      (is_tsv && ReadsAlsoWithoutQuotes(row))) {
    return R"(a cell starts with a quote that is not closed where the cell ends; put the whole )"
           R"(cell in quotes, and write each quote inside it twice ("say ""hi""")"
           ")";
  }
  if (row.cells.size() > names_.size() &&
      !std::ranges::all_of(std::span(row.cells).subspan(names_.size()), IsBlank)) {
    return Format(
        "the row has {} cells, but the header names {} columns; put quotes round a cell that "
        "holds {}",
        row.cells.size(), names_.size(), is_tsv ? "a tab" : QuoteName({&separator_, 1}));
  }
  return "";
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

bool TableReader::RepeatsHeader(const TableRow& row, RecordPlace place) const {
  if (row.cells.size() < names_.size()) return false;
  std::vector<std::string> names;
  for (const std::string& cell : std::span(row.cells).first(names_.size())) {
    names.push_back(NormalName(cell));
    if (names.size() == 1 && std::ranges::count(names_, names.front()) == 0) return false;
  }
  if (names == names_) return true;
  if (!std::ranges::is_permutation(names, names_)) return false;
  Fail(
      "{}: the header comes again with its columns in another order; save each table as a "
      "file or a sheet of its own",
      place.In(text_.path()));
}

void TableReader::WriteJson(const TableRow& row) {
  json_ = '{';
  for (size_t index = 0; index < names_.size(); ++index) {
    if (keys_[index].empty()) continue;
    std::string_view cell = index < row.cells.size() ? row.cells[index] : std::string_view();
    if (index > 0 && header_.is_spaced && row.is_spaced && !cell.empty() && !row.is_quoted[index]) {
      cell.remove_prefix(1);
    }
    json_ += (json_.size() > 1 ? "," : "") + keys_[index] + ':' + JsonString(cell);
  }
  json_ += '}';
}

bool HasKnownHeader(const std::filesystem::path& path, const ColumnOptions& options,
                    int32_t sheet) {
  TextReader text = OpenTable(path, sheet);
  return FindHeader(text, SeparatorsOf(sheet), kSampleRows, options).likeness.names_shape;
}

bool StartsLikeTable(const std::filesystem::path& path, const ColumnOptions& options,
                     bool may_be_prose) {
  TextReader text(path);
  const Likeness likeness =
      FindHeader(text, may_be_prose ? "\t" : kSeparators, 2, options).likeness;
  return likeness.names_shape && likeness.has_several_cells && likeness.rows_as_wide > 0;
}

}  // namespace lapidary
