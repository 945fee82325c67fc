#include "util/records/table_row.h"

#include <algorithm>
#include <array>
#include <optional>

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

}  // namespace

int64_t TableRow::FilledCells() const {
  return std::ssize(cells) - std::ranges::count_if(cells, IsBlank);
}

TableRow ParseTableRow(TextReader& text, size_t offset, char separator, size_t max_bytes) {
  return RowParser(text, offset, separator, max_bytes).Parse();
}

}  // namespace lapidary
