#include "util/tokenizer/segmenter.h"

#include <utility>

#include "util/tokenizer/nfc.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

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
