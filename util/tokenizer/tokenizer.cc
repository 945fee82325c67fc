#include "util/tokenizer/tokenizer.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <string>
#include <utility>

#include "util/error.h"
#include "util/hash.h"
#include "util/io/json.h"
#include "util/tokenizer/bpe.h"
#include "util/tokenizer/pre_tokenizer.h"
#include "util/tokenizer/segmenter.h"
#include "util/tokenizer/tokenizer_edits.h"
#include "util/tokenizer/tokenizer_files.h"
#include "util/tokenizer/tokenizer_json.h"
#include "util/tokenizer/word_encoder.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

// tokenizer_config.json and special_tokens_map.json, which give tokens their roles in transformers.

struct TokenizerConfig {
  std::map<std::string, std::string> named_tokens;
  // A tokenizer_config.json with which transformers 4 and 5 take tokenizer.json as it stands.
  std::string portable_json;
};

using NamedTokens = std::map<std::string, std::string>;

Json ParseObject(const std::string& text, const std::filesystem::path& path) {
  Json json = text.empty() ? Json::object() : ParseJson(text, path.string());
  Require(json.is_object(), "{} must hold a JSON object", path.string());
  return json;
}

NamedTokens UsualRoles(const Vocabulary& vocabulary) {
  constexpr std::pair<const char*, std::string_view> kUsual[] = {{"pad_token", "<pad>"},
                                                                 {"eos_token", "<eos>"},
                                                                 {"eos_token", "</s>"},
                                                                 {"eos_token", "<|end_of_text|>"},
                                                                 {"eos_token", "<|endoftext|>"}};
  NamedTokens named;
  for (const Token& token : vocabulary.tokens) {
    for (const auto& [role, spelling] : kUsual) {
      if (token.is_control && token.spelling == spelling) named.emplace(role, spelling);
    }
  }
  for (const auto& [role, id] :
       {std::pair{"bos_token", vocabulary.bos_id}, std::pair{"unk_token", vocabulary.unknown_id}}) {
    if (id >= 0 && vocabulary.tokens[id].is_control) named[role] = vocabulary.tokens[id].spelling;
  }
  return named;
}

// A token is named by a string, by an object with "content", or by null for none.
void ReadRoles(const Json& object, NamedTokens& named) {
  for (const auto& [role, value] : object.get_ref<const Json::object_t&>()) {
    if (role == "extra_special_tokens" && value.is_object()) ReadRoles(value, named);
    if (!role.ends_with("_token")) continue;
    const Json token = value.is_object() ? value.value("content", Json()) : value;
    if (token.is_string()) named[role] = token;
    if (token.is_null()) named.erase(role);
  }
}

std::string ToPortableJson(Json config, const NamedTokens& named, const Pipeline& pipeline) {
  // A model's own class rebuilds the pipeline from its defaults and these options, and may add
  // tokens, so that ids change.
  config["tokenizer_class"] = "PreTrainedTokenizerFast";
  for (const char* option :
       {"add_bos_token", "add_eos_token", "add_prefix_space", "auto_map", "legacy"}) {
    config.erase(option);
  }
  // Without this, transformers 4 takes the prefix out of a ByteLevel.
  if (pipeline.byte_level && pipeline.prefix != Pipeline::Prefix::kNever) {
    config["add_prefix_space"] = true;
  }
  // transformers 5 writes a list where 4 needs an object.
  if (config.value("extra_special_tokens", Json()).is_array()) {
    config["additional_special_tokens"] = config["extra_special_tokens"];
    config.erase("extra_special_tokens");
  }
  config.emplace("clean_up_tokenization_spaces", false);
  config.emplace("model_input_names", Json::array({"input_ids", "attention_mask"}));
  for (const auto& [role, spelling] : named) config.emplace(role, spelling);
  return config.dump(2) + '\n';
}

// Messages say that the files are in `folder`. A role that they leave open goes to the control
// token that usually has it, such as <eos> or </s>.
TokenizerConfig ReadTokenizerConfig(const TokenizerFiles& files,
                                    const TokenizerDefinition& definition,
                                    const std::filesystem::path& folder) {
  Json config = ParseObject(files.tokenizer_config_json, folder / "tokenizer_config.json");
  const Json map = ParseObject(files.special_tokens_map_json, folder / "special_tokens_map.json");
  // As in transformers, the map wins only over a config of the older kind.
  const bool config_wins = config.contains("added_tokens_decoder");
  NamedTokens named = UsualRoles(definition.vocabulary);
  ReadRoles(config_wins ? map : config, named);
  ReadRoles(config_wins ? config : map, named);
  return {.named_tokens = named,
          .portable_json = ToPortableJson(std::move(config), named, definition.pipeline)};
}

}  // namespace

struct Tokenizer::Model : TokenizerDefinition {
  Model(TokenizerFiles source_files, const std::filesystem::path& folder,
        const std::string& source);

  int32_t IdOf(std::string_view spelling) const;
  int32_t IdOfRole(const std::string& role) const;
  std::string Decoded(const Token& token) const;
  Encoding Encode(const TracedText& text, Place place,
                  std::function<bool(ByteRange)> is_control) const;

  TokenizerFiles files;
  Segmenter segmenter;
  PreTokenizer pre_tokenizer;
  Bpe bpe;
  mutable WordMemory word_memory;
  std::map<std::string, std::string> named_tokens;
  int32_t eos_id = -1;
  int32_t pad_id = -1;
  uint64_t fingerprint = 0;
};

Tokenizer::Model::Model(TokenizerFiles source_files, const std::filesystem::path& folder,
                        const std::string& source)
    : TokenizerDefinition(ParseTokenizerJson(source_files.tokenizer_json, source)),
      files(std::move(source_files)),
      segmenter(vocabulary, pipeline),
      pre_tokenizer(pipeline),
      bpe(vocabulary, pipeline, source) {
  TokenizerConfig config = ReadTokenizerConfig(files, *this, folder);
  files.tokenizer_config_json = std::move(config.portable_json);
  named_tokens = std::move(config.named_tokens);
  eos_id = IdOfRole("eos_token");
  pad_id = IdOfRole("pad_token");
  fingerprint = Hasher().Add(files.tokenizer_json).Add(vocabulary.bos_id).Add(eos_id).digest();
}

int32_t Tokenizer::Model::IdOf(std::string_view spelling) const {
  const auto found = std::ranges::find(vocabulary.tokens, spelling, &Token::spelling);
  return found == vocabulary.tokens.end() ? -1 : found - vocabulary.tokens.begin();
}

int32_t Tokenizer::Model::IdOfRole(const std::string& role) const {
  return named_tokens.contains(role) ? IdOf(named_tokens.at(role)) : -1;
}

std::string Tokenizer::Model::Decoded(const Token& token) const {
  if (pipeline.byte_level) {
    return token.is_extra ? token.spelling
                          : ByteLevelBytes(token.spelling).value_or(token.spelling);
  }
  if (const auto byte = FallbackByte(token.spelling)) return {static_cast<char>(*byte)};
  return WithSpaces(token.is_extra ? segmenter.Content(token) : token.spelling);
}

Encoding Tokenizer::Model::Encode(const TracedText& text, Place place,
                                  std::function<bool(ByteRange)> is_control) const {
  Encoding encoding;
  WordEncoder encoder(bpe, word_memory, encoding);
  const PreTokenizer::WordVisitor on_word = [&](const TracedText& word) { encoder.Encode(word); };
  const auto on_token = [&](int32_t id, ByteRange range) {
    encoding.ids.push_back(id);
    if (text.traces) encoding.ranges.push_back(range);
  };
  const auto on_text = [&](const TracedText& piece, Place piece_place) {
    pre_tokenizer.Split(piece, piece_place, on_word);
  };
  segmenter.Split(text, place,
                  {.is_control = std::move(is_control), .on_token = on_token, .on_text = on_text});
  return encoding;
}

Tokenizer::Tokenizer(TokenizerFiles files, const std::filesystem::path& folder)
    : model_(std::make_shared<const Model>(std::move(files), folder,
                                           (folder / "tokenizer.json").string())) {}

Tokenizer Tokenizer::Load(const std::filesystem::path& folder) {
  return {ReadTokenizerFiles(folder), folder};
}

Tokenizer Tokenizer::WithTokens(std::span<const std::string> tokens) const {
  std::vector<std::string> lacking;
  for (const std::string& token : tokens) {
    Require<UsageError>(!token.empty() && FindInvalidUtf8(token) == std::string_view::npos,
                        "--add-tokens has a token that is empty, or is not UTF-8");
    const int32_t id = IdOf(token);
    if (IsAdded(id) || std::ranges::count(lacking, token) > 0) continue;
    Require<UsageError>(id < 0 || Spelling(id) == token,
                        "--add-tokens cannot add \"{}\", which is how the tokenizer spells other "
                        "text, as its token {}: choose another spelling",
                        token, id);
    lacking.push_back(token);
  }
  if (lacking.empty()) return *this;
  return {WithAddedTokens(model_->files, *model_, lacking), ""};
}

Tokenizer Tokenizer::WithEos(int32_t id) const {
  if (id == eos_id()) return *this;
  Require(IsControl(id), "token {} cannot be EOS, since it is not a control token", id);
  return {WithEosToken(model_->files, Spelling(id)), ""};
}

void Tokenizer::Save(const std::filesystem::path& folder) const {
  WriteTokenizerFiles(model_->files, folder);
}

std::vector<int32_t> Tokenizer::Encode(std::string_view text, bool parse_special,
                                       bool continues) const {
  return model_
      ->Encode({.text = text}, continues ? Place::kAfterCut : Place::kStart,
               [&](ByteRange) { return parse_special; })
      .ids;
}

Encoding Tokenizer::EncodeExcept(std::string_view text, std::span<const ByteRange> plain) const {
  return model_->Encode({.text = text, .traces = true}, Place::kStart, [&](ByteRange control) {
    auto next = std::ranges::upper_bound(plain, control.begin, {}, &ByteRange::end);
    while (next != plain.end() && next->begin < control.end && next->begin == next->end) ++next;
    return next == plain.end() || next->begin >= control.end;
  });
}

std::string Tokenizer::Decode(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) {
    if (!IsControl(id)) text += Spelling(id);
  }
  return text;
}

std::string Tokenizer::Spelling(int32_t id) const {
  if (id < 0 || id >= vocab_size()) return "";
  const Token& token = model_->vocabulary.tokens[id];
  return token.is_control ? token.spelling : model_->Decoded(token);
}

bool Tokenizer::IsControl(int32_t id) const {
  return id >= 0 && id < vocab_size() && model_->vocabulary.tokens[id].is_control;
}

bool Tokenizer::IsAdded(int32_t id) const {
  return id >= 0 && id < vocab_size() && model_->vocabulary.tokens[id].is_added;
}

int32_t Tokenizer::IdOf(std::string_view spelling) const { return model_->IdOf(spelling); }

std::string_view Tokenizer::WithoutLeadingBos(std::string_view text) const {
  if (bos_id() < 0) return text;
  const std::string& bos = model_->vocabulary.tokens[bos_id()].spelling;
  return text.starts_with(bos) ? text.substr(bos.size()) : text;
}

int64_t Tokenizer::CountControlStrings(std::string_view text) const {
  int64_t count = 0;
  model_->segmenter.Split(
      {.text = text}, Place::kStart,
      {.is_control = [](ByteRange) { return true; },
       .on_token = [&](int32_t id, ByteRange) { count += IsControl(id) ? 1 : 0; }});
  return count;
}

size_t Tokenizer::LastCut(std::string_view text) const {
  Character right = {.code_point = -1, .bytes = 0};
  for (size_t cut = text.size(); cut > 0; cut -= right.bytes) {
    const Character left = LastCharacter(text.substr(0, cut));
    if (left.code_point >= 0 && right.code_point >= 0) {
      const bool parts_words =
          model_->pipeline.byte_level
              ? AlwaysSplitsWords(text.substr(cut - left.bytes, left.bytes + right.bytes))
              : !model_->bpe.joined.MayContain(left.code_point, right.code_point);
      if (parts_words && model_->segmenter.CanCut(text, cut, left.code_point, right.code_point)) {
        return cut;
      }
    }
    right = left;
  }
  return 0;
}

uint64_t Tokenizer::fingerprint() const { return model_->fingerprint; }
int64_t Tokenizer::vocab_size() const { return std::ssize(model_->vocabulary.tokens); }
int32_t Tokenizer::bos_id() const { return model_->vocabulary.bos_id; }
int32_t Tokenizer::eos_id() const { return model_->eos_id; }
int32_t Tokenizer::pad_id() const { return model_->pad_id; }
const std::map<std::string, std::string>& Tokenizer::named_tokens() const {
  return model_->named_tokens;
}

}  // namespace lapidary
