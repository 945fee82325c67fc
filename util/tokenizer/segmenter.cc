#include "util/tokenizer/segmenter.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "util/tokenizer/traced_text.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

// Unicode's normalization form C as `tokenizers` computes it, which is with Unicode 9's tables.

// Nothing below this code point is changed, or changes its neighbour.
constexpr int32_t kFirstMark = 0x300;

// The combining marks, and the scripts with compositions, that Unicode 10 to 17 added.
constexpr std::pair<int32_t, int32_t> kNewerRanges[] = {
    {0x7FD, 0x7FD},     {0x897, 0x89F},     {0x8CA, 0x8D3},     {0x9FE, 0x9FE},
    {0xC3C, 0xC3C},     {0xD3B, 0xD3C},     {0xEBA, 0xEBA},     {0x1715, 0x1715},
    {0x1ABF, 0x1AFF},   {0x1DF6, 0x1DFA},   {0xA82C, 0xA82C},   {0x105C0, 0x105FF},
    {0x10D00, 0x10D8F}, {0x10E80, 0x10FAF}, {0x11070, 0x11070}, {0x1133B, 0x1133B},
    {0x11380, 0x113FF}, {0x1145E, 0x1145E}, {0x11800, 0x1184F}, {0x11900, 0x11AAF},
    {0x11D00, 0x11F5F}, {0x16100, 0x1613F}, {0x16D40, 0x16D7F}, {0x16FF0, 0x16FF1},
    {0x1E08F, 0x1E6FF}};

// An invalid byte, or a character that Unicode 9 lacks. Either stays, and parts its neighbours.
bool IsInert(int32_t code_point) {
  const auto* range =
      std::ranges::lower_bound(kNewerRanges, code_point, {}, &std::pair<int32_t, int32_t>::second);
  return code_point < 0 || (range != std::end(kNewerRanges) && range->first <= code_point);
}

// Only marks, and Hangul's vowels and finals, are reordered or composed with what precedes them.
bool Attaches(int32_t code_point) {
  if (code_point < kFirstMark || IsInert(code_point)) return false;
  const utf8proc_category_t category = utf8proc_category(code_point);
  return (category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME) ||
         (code_point >= 0x1160 && code_point <= 0x11FF);
}

int CombiningClass(int32_t code_point) {
  return utf8proc_get_property(code_point)->combining_class;
}

void AppendDecomposed(int32_t code_point, std::vector<int32_t>& cluster) {
  std::array<int32_t, 4> parts{};  // No canonical decomposition is longer.
  const auto count =
      utf8proc_decompose_char(code_point, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
  cluster.insert(cluster.end(), parts.begin(), parts.begin() + count);
}

// The marks are sorted here, because utf8proc takes quadratic time over a long run of them.
void Compose(std::vector<int32_t>& cluster) {
  for (auto run = cluster.begin(); run != cluster.end();) {
    const auto end = std::ranges::find(run, cluster.end(), 0, CombiningClass);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, CombiningClass);
    run = end == cluster.end() ? end : end + 1;
  }
  cluster.resize(
      utf8proc_normalize_utf32(cluster.data(), std::ssize(cluster),
                               static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE)));
}

std::string ToUtf8(const std::vector<int32_t>& cluster) {
  std::string text;
  for (const int32_t code_point : cluster) {
    std::array<uint8_t, 4> bytes{};
    const auto length = utf8proc_encode_char(code_point, bytes.data());
    text.append(bytes.begin(), bytes.begin() + length);
  }
  return text;
}

// Normalizes `text`, the editor's source, in time O(n log n). Invalid bytes stay as they are.
void ComposeNfc(std::string_view text, TextEditor& editor) {
  std::vector<int32_t> cluster;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    const Character first = FirstCharacter(text.substr(begin));
    end = begin + first.bytes;
    const bool before_ascii = end == text.size() || static_cast<uint8_t>(text[end]) < 0x80;
    if ((first.code_point < kFirstMark && before_ascii) || IsInert(first.code_point)) continue;
    cluster.clear();
    AppendDecomposed(first.code_point, cluster);
    while (end < text.size()) {
      const Character next = FirstCharacter(text.substr(end));
      if (!Attaches(next.code_point)) break;
      AppendDecomposed(next.code_point, cluster);
      end += next.bytes;
    }
    Compose(cluster);
    const std::string normal = ToUtf8(cluster);
    if (normal != text.substr(begin, end - begin)) editor.Replace(begin, end, normal);
  }
}

// Whether the character is normal on its own, and never combines with what comes before it.
bool IsStableInNfc(int32_t code_point) {
  if (code_point < kFirstMark || IsInert(code_point)) return true;
  std::vector<int32_t> cluster;
  AppendDecomposed(code_point, cluster);
  Compose(cluster);
  return !Attaches(code_point) && cluster.size() == 1 && cluster[0] == code_point;
}

// Gives the visitor each of `tokens` in the text, and `on_text` what lies between them.
void SplitAt(const AddedTokens& tokens, const TracedText& text, Place place,
             const Segmenter::Visitor& visitor,
             const std::function<void(const TracedText&, Place)>& on_text) {
  size_t position = 0;
  const auto pass_until = [&](size_t end) {
    if (position < end && on_text) on_text(text.Slice(position, end), place);
  };
  const auto counts = [&](const AddedTokens::Match& match) {
    return visitor.is_control(text.Origin(match.begin, match.end));
  };
  for (const AddedTokens::Match& match : tokens.FindAll(text.text, counts)) {
    pass_until(match.begin);
    visitor.on_token(match.id, text.Origin(match.begin, match.end));
    position = match.end;
    place = Place::kAfterToken;
  }
  pass_until(text.text.size());
}

}  // namespace

Segmenter::Segmenter(const Vocabulary& vocabulary, Pipeline pipeline)
    : pipeline_(std::move(pipeline)) {
  // Even with kFirst, since text starts after a leading BOS string that the caller drops.
  const bool starts_text = pipeline_.prepends_mark || pipeline_.prefix != Pipeline::Prefix::kNever;
  for (int32_t id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    const Token& token = vocabulary.tokens[id];
    if (!token.is_added) continue;
    (token.normalized ? normalized_tokens_ : raw_tokens_)
        .Add(Content(token), id, token, starts_text);
  }
}

void Segmenter::Normalize(const TracedText& text, Place place,
                          const std::function<void(const TracedText&)>& use) const {
  TextEditor composer(text);
  if (pipeline_.nfc) ComposeNfc(text.text, composer);
  TextEditor marker(composer.Finish());
  if (pipeline_.prepends_mark && place != Place::kAfterCut) marker.Replace(0, 0, kSpaceMark);
  if (pipeline_.marks_spaces) marker.MarkSpaces();
  use(marker.Finish());
}

std::string Segmenter::Content(const Token& token) const {
  std::string content = token.spelling;
  if (token.normalized) {
    Normalize({.text = token.spelling}, Place::kStart,
              [&](const TracedText& normal) { content = normal.text; });
  }
  return content;
}

void Segmenter::Split(const TracedText& text, Place place, const Visitor& visitor) const {
  SplitAt(raw_tokens_, text, place, visitor, [&](const TracedText& piece, Place piece_place) {
    if (!visitor.on_text && normalized_tokens_.empty()) return;
    Normalize(piece, piece_place, [&](const TracedText& normal) {
      SplitAt(normalized_tokens_, normal, piece_place, visitor, visitor.on_text);
    });
  });
}

bool Segmenter::CanCut(std::string_view text, size_t cut, int32_t left, int32_t right) const {
  if (raw_tokens_.MayBind(left, right) || normalized_tokens_.MayBind(left, right)) return false;
  if (!pipeline_.nfc) return true;
  // A mark after `right` could turn it into another character.
  const std::string_view rest = text.substr(cut + FirstCharacter(text.substr(cut)).bytes);
  const int32_t next = rest.empty() ? -1 : FirstCharacter(rest).code_point;
  return next >= 0 && IsStableInNfc(left) && IsStableInNfc(right) && IsStableInNfc(next);
}

}  // namespace lapidary
