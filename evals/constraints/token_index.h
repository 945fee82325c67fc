#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "evals/constraints/grammar.h"
#include "util/tokenizer/tokenizer.h"

namespace lapidary {

// More tokens than any reply has. A few such counts can be added or multiplied.
inline constexpr int64_t kNever = kUnlimited;

// The tokens that stand for bytes, sorted so that those with a common start are judged together.
class TokenIndex {
 public:
  struct Entry {
    std::string_view bytes;
    int32_t id;
    uint32_t shared;  // Leading bytes that the entry before it has too.
  };

  // Of a model that has `size` logits, and must not write the `banned` tokens as text. The
  // `marks` count as control tokens, whatever the tokenizer says.
  TokenIndex(Tokenizer tokenizer, int64_t size, std::span<const int32_t> banned,
             std::vector<int32_t> marks = {});
  TokenIndex(const TokenIndex&) = delete;
  TokenIndex& operator=(const TokenIndex&) = delete;

  // Those made of whole plain characters, which are nearly all, and the rest.
  std::span<const Entry> plain() const { return plain_; }
  std::span<const Entry> others() const { return others_; }
  // By id: a plain token's characters, or 0.
  std::span<const uint8_t> plain_lengths() const { return plain_lengths_; }

  Symbols SymbolsOf(std::span<const int32_t> ids) const;
  // For each offset, and the end: the fewest tokens that spell the rest, or kNever.
  std::vector<int64_t> FewestTokens(const Symbols& symbols) const;

 private:
  bool IsControl(int32_t id) const;

  Tokenizer tokenizer_;
  std::vector<int32_t> marks_;
  std::string bytes_;
  std::vector<Entry> plain_;
  std::vector<Entry> others_;
  std::vector<uint8_t> plain_lengths_;
};

}  // namespace lapidary
