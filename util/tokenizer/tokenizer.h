#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lapidary {

// The contents of a tokenizer's files. All but the first may be empty.
struct TokenizerFiles {
  std::string tokenizer_json;
  std::string tokenizer_model;  // SentencePiece's form of it, which is only passed on.
  std::string tokenizer_config_json;
  std::string special_tokens_map_json;
  std::string added_tokens_json;  // Goes with tokenizer.model, and is only passed on.
};

// The files that Tokenizer::Load reads and Save may write, in the order of writing. A folder that
// has the last counts as holding a tokenizer.
inline constexpr std::array<const char*, 5> kTokenizerFileNames = {
    "tokenizer.model", "added_tokens.json", "special_tokens_map.json", "tokenizer_config.json",
    "tokenizer.json"};

struct ByteRange {
  size_t begin;
  size_t end;
};

struct Encoding {
  std::vector<int32_t> ids;
  // Each token's place in the original text. Tokens share a place where they came from characters
  // that the normalizer rewrote, and a space that it added counts as the byte after it.
  std::vector<ByteRange> ranges;
};

// Byte-fallback or byte-level BPE from a tokenizer.json, with the ids of the `tokenizers` library.
// Copies are cheap, and every method may be called from several threads at once.
class Tokenizer {
 public:
  // Reads folder/tokenizer.json. A component that is not implemented is refused by name.
  static Tokenizer Load(const std::filesystem::path& folder);
  // The same from memory. Messages say that the files are in `folder`.
  Tokenizer(TokenizerFiles files, const std::filesystem::path& folder);

  // A copy in which each of `tokens` is cut out of any text whole. A new one takes the id of a
  // placeholder such as <unused7>, or else the next id. One that is there already keeps its id.
  Tokenizer WithTokens(std::span<const std::string> tokens) const;
  // A copy whose EOS is another of its control tokens.
  Tokenizer WithEos(int32_t id) const;

  // Writes the files that it was made from, for AutoTokenizer to load with the same ids, and
  // removes those of another tokenizer.
  void Save(const std::filesystem::path& folder) const;

  // Adds no BOS or EOS. Text never becomes a control token unless `parse_special` is set. Text that
  // follows a cut `continues`, and so gets no leading space from a pipeline that adds one.
  std::vector<int32_t> Encode(std::string_view text, bool parse_special = false,
                              bool continues = false) const;
  // Control strings become control tokens, except those that overlap one of `plain`, which is
  // sorted and disjoint.
  Encoding EncodeExcept(std::string_view text, std::span<const ByteRange> plain) const;
  // The bytes that the tokens stand for, which may stop inside a character. Control tokens, and ids
  // outside the vocabulary, stand for none. No leading space is dropped, so tokens can be decoded
  // one at a time.
  std::string Decode(std::span<const int32_t> ids) const;
  // What the token stands for, control tokens included; for display.
  std::string Spelling(int32_t id) const;
  bool IsControl(int32_t id) const;
  // Whether it is cut out of text whole, as control tokens are, rather than made by merges.
  bool IsAdded(int32_t id) const;
  // The token that tokenizer.json spells so, or -1.
  int32_t IdOf(std::string_view spelling) const;

  // For text that is about to get a BOS token, and may have been saved with one.
  std::string_view WithoutLeadingBos(std::string_view text) const;
  // How many control tokens `parse_special` would make.
  int64_t CountControlStrings(std::string_view text) const;
  // The last place found where `text`, however it goes on, can be cut and its parts encoded apart
  // without changing an id, or 0 if there is none.
  size_t LastCut(std::string_view text) const;

  // Tokenizers with equal fingerprints give equal ids.
  uint64_t fingerprint() const;
  int64_t vocab_size() const;
  // Each is -1 if there is no such token. BOS is the one that the tokenizer puts before text,
  // whatever "bos_token" names.
  int32_t bos_id() const;
  int32_t eos_id() const;
  int32_t pad_id() const;
  // "bos_token", "eos_token" and so on, as a chat template sees them.
  const std::map<std::string, std::string>& named_tokens() const;

 private:
  struct Model;
  std::shared_ptr<const Model> model_;
};

}  // namespace lapidary
