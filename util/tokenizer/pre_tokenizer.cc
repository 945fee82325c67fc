#include "util/tokenizer/pre_tokenizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <utility>

#include "util/utf8.h"

namespace lapidary {
namespace {

bool IsNumeric(int32_t code_point) {
  if (code_point < 0x80) return code_point >= '0' && code_point <= '9';
  const utf8proc_category_t category = utf8proc_category(code_point);
  return category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO;
}

void SplitAtMarks(const TracedText& text, const PreTokenizer::WordVisitor& on_word) {
  for (size_t begin = 0, end = 0; begin < text.text.size(); begin = end) {
    end = std::min(text.text.find(kSpaceMark, begin + 1), text.text.size());
    on_word(text.Slice(begin, end));
  }
}

}  // namespace

std::string QwenWordPattern(bool digits_in_threes) {
  return std::string(R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})") +
         (digits_in_threes ? "{1,3}" : "") +
         R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
}

bool IsKnownWordPattern(std::string_view pattern) {
  return pattern == kGpt2WordPattern || pattern == kTekkenWordPattern ||
         pattern == kQwen35WordPattern || pattern == QwenWordPattern(false) ||
         pattern == QwenWordPattern(true);
}

PreTokenizer::PreTokenizer(Pipeline pipeline) : pipeline_(std::move(pipeline)) {
  if (pipeline_.byte_level) word_.emplace(pipeline_.pattern);
}

void PreTokenizer::Split(const TracedText& text, Place place, const WordVisitor& on_word) const {
  const bool wants_space =
      (pipeline_.prefix == Pipeline::Prefix::kAlways && place != Place::kAfterCut) ||
      (pipeline_.prefix == Pipeline::Prefix::kFirst && place == Place::kStart);
  const std::string_view space = pipeline_.metaspace ? kSpaceMark : " ";
  TextEditor editor(text);
  if (wants_space && text.text[0] != ' ' && !text.text.starts_with(space)) {
    editor.Replace(0, 0, space);
  }
  if (pipeline_.metaspace) editor.MarkSpaces();
  const TracedText edited = editor.Finish();
  if (pipeline_.digits != Pipeline::Digits::kUncut) {
    SplitAtDigits(edited, on_word);
  } else if (pipeline_.byte_level) {
    SplitByPattern(edited, on_word);
  } else if (pipeline_.splits_at_marks) {
    SplitAtMarks(edited, on_word);
  } else {
    on_word(edited);
  }
}

void PreTokenizer::SplitAtDigits(const TracedText& text, const WordVisitor& on_word) const {
  size_t begin = 0;
  bool after_digit = false;
  for (size_t at = 0; at < text.text.size();) {
    const Character character = FirstCharacter(text.text.substr(at));
    const bool is_digit = IsNumeric(character.code_point);
    if (is_digit != after_digit || (is_digit && pipeline_.digits == Pipeline::Digits::kSingle)) {
      SplitByPattern(text.Slice(begin, at), on_word);
      begin = at;
    }
    after_digit = is_digit;
    at += character.bytes;
  }
  SplitByPattern(text.Slice(begin, text.text.size()), on_word);
}

void PreTokenizer::SplitByPattern(const TracedText& text, const WordVisitor& on_word) const {
  // The patterns match at every character. A byte that is not UTF-8 is a word of its own.
  size_t valid_end = 0;
  for (size_t begin = 0, end = 0; begin < text.text.size(); begin = end) {
    if (begin >= valid_end) {
      const std::string_view rest = text.text.substr(begin);
      valid_end = begin + std::min(FindInvalidUtf8(rest), rest.size());
    }
    end =
        begin + std::max<size_t>(1, word_->MatchLength(text.text.substr(begin, valid_end - begin)));
    on_word(text.Slice(begin, end));
  }
}

bool AlwaysSplitsWords(std::string_view two_characters) {
  // Punctuation may lead letters or take line ends, and white space looks ahead. In Tekken's and
  // Qwen3.5's patterns, a combining mark continues a word.
  static const Regex boundary(
      R"(\p{L}[^\p{L}\p{M}]|\p{N}\P{N}|[^\s\p{L}\p{N}](?:\p{N}|[^\S\r\n]))");
  return boundary.MatchLength(two_characters) > 0;
}

}  // namespace lapidary
