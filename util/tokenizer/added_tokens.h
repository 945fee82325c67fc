#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "util/tokenizer/character_pairs.h"
#include "util/tokenizer/vocabulary.h"

namespace lapidary {

// Finds the tokens that are cut out of text whole, before any merging.
class AddedTokens {
 public:
  struct Match {
    size_t begin;
    size_t end;
    int32_t id;
  };
  // Says whether a control string counts as its token.
  using ControlFilter = std::function<bool(const Match&)>;

  // `starts_text` says that text after the token is treated differently from text after a cut.
  void Add(std::string_view content, int32_t id, const Token& token, bool starts_text);
  bool empty() const { return entries_.empty(); }

  // Takes the leftmost string and the longest there, then goes on after its end, even if that one
  // does not count. A match includes the white space that its token swallows.
  std::vector<Match> FindAll(std::string_view text, const ControlFilter& counts) const;

  // If not, a cut between the two characters changes no match.
  bool MayBind(int32_t left, int32_t right) const;

 private:
  struct Entry {
    int32_t id;
    Token token;
  };

  static uint64_t Edge(size_t node, char byte) { return (node << 8) | static_cast<uint8_t>(byte); }

  // The longest token that `text` starts with and its length, or null and 1.
  std::pair<const Entry*, size_t> Longest(std::string_view text) const;

  std::vector<Entry> entries_;
  // A trie, with its root at node 0.
  std::unordered_map<uint64_t, size_t> child_of_edge_;
  std::vector<int32_t> entry_of_node_ = {-1};
  std::bitset<256> first_bytes_;

  CharacterPairs inner_pairs_;
  // The ends of the tokens whose neighbours matter, paired with 0.
  CharacterPairs sensitive_ends_;
  bool strips_ = false;
  bool starts_text_after_space_ = false;
};

}  // namespace lapidary
