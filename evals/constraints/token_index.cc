#include "evals/constraints/token_index.h"

#include <algorithm>
#include <utility>

#include "util/utf8.h"

namespace lapidary {
namespace {

uint8_t PlainLength(std::string_view bytes) {
  int length = 0;
  for (; !bytes.empty(); ++length) {
    const auto [code_point, size] = FirstCharacter(bytes);
    if (code_point < ' ' || kDelimiters.find(bytes[0]) != std::string_view::npos) return 0;
    bytes.remove_prefix(size);
  }
  return length <= UINT8_MAX ? length : 0;
}

void SortEntries(std::vector<TokenIndex::Entry>& entries) {
  // Until then `shared` holds the first four bytes, which settle most comparisons.
  for (auto& [bytes, id, head] : entries) {
    for (size_t at = 0; at < sizeof head; ++at)
      head = head << 8 | (at < bytes.size() ? static_cast<uint8_t>(bytes[at]) : 0);
  }
  std::ranges::sort(entries, [](const auto& first, const auto& second) {
    return first.shared != second.shared ? first.shared < second.shared
                                         : first.bytes < second.bytes;
  });
  std::string_view before;
  for (auto& [bytes, id, shared] : entries) {
    shared = std::ranges::mismatch(bytes, before).in1 - bytes.begin();
    before = bytes;
  }
}

}  // namespace

TokenIndex::TokenIndex(Tokenizer tokenizer, int64_t size, std::span<const int32_t> banned,
                       std::vector<int32_t> marks)
    : tokenizer_(std::move(tokenizer)), marks_(std::move(marks)), plain_lengths_(size) {
  std::vector<int32_t> left_out(banned.begin(), banned.end());
  std::ranges::sort(left_out);
  std::vector<size_t> starts(size + 1);
  for (int32_t id = 0; id < size; ++id) {
    if (!IsControl(id) && !std::ranges::binary_search(left_out, id))
      bytes_ += tokenizer_.Spelling(id);
    starts[id + 1] = bytes_.size();
  }
  for (int32_t id = 0; id < size; ++id) {
    const auto bytes = std::string_view(bytes_).substr(starts[id], starts[id + 1] - starts[id]);
    if (bytes.empty()) continue;
    plain_lengths_[id] = PlainLength(bytes);
    (plain_lengths_[id] > 0 ? plain_ : others_).push_back({.bytes = bytes, .id = id, .shared = 0});
  }
  SortEntries(plain_);
  SortEntries(others_);
}

std::vector<int64_t> TokenIndex::FewestTokens(const Symbols& symbols) const {
  std::vector<int64_t> fewest(symbols.size() + 1, kNever);
  fewest.back() = 0;
  for (size_t start = symbols.size(); start-- > 0;) {
    const auto reach = [&](size_t end) {
      fewest[start] = std::min(fewest[start], fewest[end] + 1);
    };
    if (symbols[start] >= kFirstControl && symbols[start] - kFirstControl < plain_lengths_.size())
      reach(start + 1);
    for (const std::span<const Entry> entries : {plain(), others()}) {
      std::string piece;
      for (size_t at = start; at < symbols.size() && symbols[at] < kFirstControl; ++at) {
        piece += static_cast<char>(symbols[at]);
        const auto found =
            std::ranges::lower_bound(entries, std::string_view(piece), {}, &Entry::bytes);
        if (found == entries.end() || !found->bytes.starts_with(piece)) break;
        if (found->bytes == piece) reach(at + 1);
      }
    }
  }
  return fewest;
}

bool TokenIndex::IsControl(int32_t id) const {
  return tokenizer_.IsControl(id) || std::ranges::count(marks_, id) > 0;
}

Symbols TokenIndex::SymbolsOf(std::span<const int32_t> ids) const {
  Symbols symbols;
  for (const int32_t id : ids) {
    symbols += IsControl(id) ? Symbols(1, kFirstControl + id) : AsSymbols(tokenizer_.Spelling(id));
  }
  return symbols;
}

}  // namespace lapidary
