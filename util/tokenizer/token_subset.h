#pragma once

#include <cstdint>
#include <vector>

#include "util/tokenizer/bpe.h"
#include "util/tokenizer/tokenizer.h"
#include "util/tokenizer/tokenizer_json.h"
#include "util/tokenizer/word_encoder.h"

namespace lapidary {

// Some of a tokenizer's tokens, which make a tokenizer of their own. That encodes any text, and
// splits a text as the whole one does if it has all of that text's tokens.
class TokenSubset {
 public:
  // It starts with those that no tokenizer can do without: the bytes, the characters of ASCII, the
  // added tokens bar placeholders, and those that have a role. The files have been read once
  // already.
  explicit TokenSubset(TokenizerFiles files);

  const TokenizerDefinition& whole() const { return whole_; }

  // With the tokens that merging passes through on the way to it. An id that has no token is
  // ignored.
  void Keep(int32_t id);

  // The old ids of those kept, in the order of their new ones, which is the same order.
  std::vector<int32_t> OldIds() const;
  // By old id, with -1 for a token that is dropped.
  std::vector<int32_t> NewIds() const;
  Tokenizer ToTokenizer() const;

 private:
  void KeepEssentials();

  TokenizerFiles files_;
  TokenizerDefinition whole_;
  Bpe bpe_;
  WordMemory memory_;
  std::vector<bool> is_kept_;
};

}  // namespace lapidary
