#include "util/tokenizer/added_tokens.h"

#include <algorithm>

#include "util/tokenizer/regex.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

// Whether the character is in the class that `regex` describes.
bool IsIn(const Regex& regex, std::string_view text, size_t offset, const Character& character) {
  return character.code_point >= 0 && regex.MatchLength(text.substr(offset, character.bytes)) > 0;
}

bool StandsAlone(std::string_view text, const AddedTokens::Match& match) {
  static const Regex word_character(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  if (match.begin > 0) {
    const Character before = LastCharacter(text.substr(0, match.begin));
    if (IsIn(word_character, text, match.begin - before.bytes, before)) return false;
  }
  return match.end == text.size() ||
         !IsIn(word_character, text, match.end, FirstCharacter(text.substr(match.end)));
}

size_t StartOfSpace(std::string_view text, size_t end, size_t limit) {
  while (end > limit) {
    const Character last = LastCharacter(text.substr(0, end));
    if (!IsWhiteSpace(last.code_point)) break;
    end -= last.bytes;
  }
  return std::max(end, limit);
}

size_t EndOfSpace(std::string_view text, size_t begin) {
  while (begin < text.size()) {
    const Character first = FirstCharacter(text.substr(begin));
    if (!IsWhiteSpace(first.code_point)) break;
    begin += first.bytes;
  }
  return begin;
}

}  // namespace

void AddedTokens::Add(std::string_view content, int32_t id, const Token& token, bool starts_text) {
  if (content.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(content[0]));
  size_t node = 0;
  for (const char byte : content) {
    const auto [child, is_new] =
        child_of_edge_.try_emplace(Edge(node, byte), entry_of_node_.size());
    if (is_new) entry_of_node_.push_back(-1);
    node = child->second;
  }
  entry_of_node_[node] = static_cast<int32_t>(entries_.size());
  entries_.push_back({.id = id, .token = token});

  strips_ = strips_ || token.lstrip || token.rstrip;
  starts_text_after_space_ = starts_text_after_space_ || (token.rstrip && starts_text);
  Character last = FirstCharacter(content);
  if (token.lstrip || token.single_word) sensitive_ends_.Add(0, last.code_point);
  for (size_t at = last.bytes; at < content.size(); at += last.bytes) {
    const Character next = FirstCharacter(content.substr(at));
    inner_pairs_.Add(last.code_point, next.code_point);
    last = next;
  }
  if (token.rstrip || token.single_word || starts_text) sensitive_ends_.Add(last.code_point, 0);
}

std::pair<const AddedTokens::Entry*, size_t> AddedTokens::Longest(std::string_view text) const {
  std::pair<const Entry*, size_t> longest = {nullptr, 1};
  size_t node = 0;
  for (size_t last = 0; last < text.size(); ++last) {
    const auto child = child_of_edge_.find(Edge(node, text[last]));
    if (child == child_of_edge_.end()) break;
    node = child->second;
    if (entry_of_node_[node] >= 0) longest = {&entries_[entry_of_node_[node]], last + 1};
  }
  return longest;
}

std::vector<AddedTokens::Match> AddedTokens::FindAll(std::string_view text,
                                                     const ControlFilter& counts) const {
  std::vector<Match> matches;
  size_t swallowed = 0;  // So that no run of white space is read twice.
  for (size_t position = 0; !empty() && position < text.size();) {
    if (!first_bytes_[static_cast<uint8_t>(text[position])]) {
      ++position;
      continue;
    }
    const auto [entry, length] = Longest(text.substr(position));
    position += length;
    if (entry == nullptr) continue;
    Match match = {.begin = position - length, .end = position, .id = entry->id};
    const Token& token = entry->token;
    if (token.is_control && !counts(match)) continue;
    if (token.single_word && !StandsAlone(text, match)) continue;
    if (token.lstrip) {
      match.begin = StartOfSpace(text, match.begin, matches.empty() ? 0 : matches.back().end);
    }
    if (token.rstrip) match.end = swallowed = EndOfSpace(text, std::max(match.end, swallowed));
    if (match.begin < match.end) matches.push_back(match);
  }
  return matches;
}

bool AddedTokens::MayBind(int32_t left, int32_t right) const {
  if (strips_ && IsWhiteSpace(left) && (starts_text_after_space_ || IsWhiteSpace(right)))
    return true;
  return inner_pairs_.MayContain(left, right) || sensitive_ends_.MayContain(left, 0) ||
         sensitive_ends_.MayContain(0, right);
}

}  // namespace lapidary
