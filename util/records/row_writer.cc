#include "util/records/row_writer.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <string_view>
#include <utility>

#include "util/error.h"
#include "util/io/decoding.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

// A model's output need not be UTF-8.
std::string CompactValidJson(const OrderedJson& value) {
  return value.dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

std::string TextOfCell(const OrderedJson& value, char decimal_mark) {
  if (value.is_null()) return "";
  if (!value.is_string()) {
    std::string json = CompactValidJson(value);
    if (value.is_number()) std::ranges::replace(json, '.', decimal_mark);
    return json;
  }
  const auto& text = value.get_ref<const std::string&>();
  if (FindInvalidUtf8(text) == std::string::npos) return text;
  return OrderedJson::parse(CompactValidJson(value)).get<std::string>();
}

bool IsSignedNumber(std::string_view text) {
  if (!text.starts_with('-') && !text.starts_with('+')) return false;
  text.remove_prefix(1);
  // from_chars would also take a second sign, "inf" and "nan".
  if (text.find_first_of("0123456789.") != 0) return false;
  const size_t exponent = text.find_first_not_of("0123456789.,");
  if (exponent == std::string_view::npos) return true;
  text.remove_prefix(exponent - 1);  // What comes before may have a decimal comma.
  double number = 0;
  return std::from_chars(text.begin(), text.end(), number).ptr == text.end();
}

// Some spreadsheets skip spaces first, and some take the full-width signs too.
bool WouldRunAsFormula(std::string_view cell) {
  constexpr auto kSigns =
      std::to_array<std::string_view>({"=", "+", "-", "@", "\uFF1D", "\uFF0B", "\uFF0D", "\uFF20"});
  const std::string_view text = Trimmed(cell);
  return !IsSignedNumber(text) &&
         std::ranges::any_of(kSigns, [&](std::string_view sign) { return text.starts_with(sign); });
}

}  // namespace

std::optional<char> RowWriter::SeparatorFor(const std::filesystem::path& path) {
  std::string ending = path.extension().string();
  for (char& letter : ending)
    letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  if (ending == ".csv") return ',';
  if (ending == ".tsv") return '\t';
  for (const char* other : {".xlsx", ".xls", ".parquet", ".arrow", ".gz", ".zst", ".xz"}) {
    Require<UsageError>(ending != other,
                        "cannot write {} in that format: end its name in .csv, .tsv or .jsonl",
                        path.string());
  }
  return std::nullopt;
}

RowWriter::RowWriter(const std::filesystem::path& path, std::vector<std::string> columns,
                     const TableStyle& style)
    : separator_(SeparatorFor(path)), columns_(std::move(columns)), file_(path) {
  if (!separator_) return;
  if (style.has_byte_order_mark) file_.Write(kByteOrderMark);
  if (separator_ == ',') {
    separator_ = style.separator;
    if (style.declares_separator) file_.Write(Format("sep={}\n", style.separator));
  }
  WriteCells(columns_, *separator_);
}

void RowWriter::Write(const OrderedJson& row) {
  if (!separator_) {
    file_.Write(CompactValidJson(row) + '\n');
    return;
  }
  std::vector<std::string> cells;
  for (const std::string& column : columns_) {
    const auto found = row.find(column);
    cells.push_back(found == row.end() ? "" : TextOfCell(*found, separator_ == ';' ? ',' : '.'));
  }
  WriteCells(cells, *separator_);
}

void RowWriter::WriteCells(const std::vector<std::string>& cells, char separator) {
  std::string line;
  for (const std::string& cell : cells) {
    if (&cell != cells.data()) line += separator;
    // A spreadsheet may part cells at any of these, by its locale. A lone empty cell would make a
    // blank line, which readers skip.
    const bool is_quoted = cell.find_first_of(",;\t\"\r\n") != std::string::npos ||
                           cell.find(separator) != std::string::npos || cell.starts_with(' ') ||
                           (cell.empty() && cells.size() == 1);
    if (is_quoted) line += '"';
    if (WouldRunAsFormula(cell)) line += '\'';
    for (const char byte : cell) line.append(byte == '"' ? 2 : 1, byte);
    if (is_quoted) line += '"';
  }
  file_.Write(line + '\n');
}

}  // namespace lapidary
