#include "util/tokenizer/token_subset.h"

#include <algorithm>
#include <string>
#include <utility>

#include "util/tokenizer/tokenizer_edits.h"

namespace lapidary {

TokenSubset::TokenSubset(TokenizerFiles files)
    : files_(std::move(files)),
      whole_(ParseTokenizerJson(files_.tokenizer_json, "tokenizer.json")),
      bpe_(whole_.vocabulary, whole_.pipeline, "tokenizer.json"),
      is_kept_(whole_.vocabulary.tokens.size()) {
  KeepEssentials();
}

void TokenSubset::KeepEssentials() {
  const Vocabulary& vocabulary = whole_.vocabulary;
  for (const int32_t id : bpe_.id_of_byte) Keep(id);
  for (const auto& [code_point, id] : bpe_.id_of_character) {
    // Spelt in bytes, the mark would no longer decode as a space.
    if (code_point < 0x80 || code_point == kSpaceMarkCodePoint) Keep(id);
  }
  Keep(vocabulary.bos_id);
  Keep(vocabulary.unknown_id);

  // Placeholders before the bytes stay, so that Gemma's control tokens have the ids that other
  // programs take for granted.
  const int32_t last_byte = std::ranges::max(bpe_.id_of_byte);
  const std::set<std::string> named = StringsInConfigs(files_);
  for (int32_t id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    const Token& token = vocabulary.tokens[id];
    if ((IsPlaceholder(token) ? id < last_byte : token.is_added) || named.contains(token.spelling))
      Keep(id);
  }
}

// Within a text, a token is made by the same merges as it is alone, since none reaches across its
// ends. Each of those wins among all merges, and so still wins among fewer.
void TokenSubset::Keep(int32_t id) {
  if (id < 0 || id >= std::ssize(is_kept_) || is_kept_[id]) return;
  is_kept_[id] = true;
  const Token& token = whole_.vocabulary.tokens[id];
  if (token.is_extra || token.is_control || FallbackByte(token.spelling)) return;
  const std::string word =
      bpe_.byte_level ? ByteLevelBytes(token.spelling).value_or("") : token.spelling;
  Encoding unused;
  for (const int32_t piece : WordEncoder(bpe_, memory_, unused).Pieces(word))
    is_kept_[piece] = true;
}

std::vector<int32_t> TokenSubset::OldIds() const {
  std::vector<int32_t> ids;
  for (int32_t id = 0; id < std::ssize(is_kept_); ++id) {
    if (is_kept_[id]) ids.push_back(id);
  }
  return ids;
}

std::vector<int32_t> TokenSubset::NewIds() const {
  std::vector<int32_t> ids(is_kept_.size(), -1);
  int32_t next = 0;
  for (const int32_t id : OldIds()) ids[id] = next++;
  return ids;
}

Tokenizer TokenSubset::ToTokenizer() const {
  return {WithFewerTokens(files_, whole_.vocabulary, NewIds()), ""};
}

}  // namespace lapidary
