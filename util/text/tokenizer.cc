#include "util/text/tokenizer.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "util/error.h"
#include "util/hash.h"
#include "util/io/file.h"
#include "util/text/added_tokens.h"
#include "util/text/bpe.h"
#include "util/text/tokenizer_json.h"
#include "util/text/utf8.h"

namespace lapidary {
namespace {

std::string WithSpaces(std::string spelling) {
  for (size_t at = 0; (at = spelling.find(kSpaceMark, at)) != std::string::npos;) {
    spelling.replace(at, kSpaceMark.size(), " ");
  }
  return spelling;
}

std::string ReadFileIfPresent(const std::filesystem::path& path) {
  return std::filesystem::exists(path) ? ReadFile(path) : "";
}

}  // namespace

struct Tokenizer::Model {
  Model(TokenizerFiles source_files, const std::filesystem::path& folder);

  // Returns the byte that each byte token stands for, by id.
  std::unordered_map<int32_t, char> AddByteTokens(const std::string& source);
  bool IsControl(int32_t id) const { return vocabulary.tokens[id].is_control; }

  TokenizerFiles files;
  Vocabulary vocabulary;
  uint64_t fingerprint;
  Bpe bpe;
  AddedTokens added_tokens;
  std::vector<std::string> decoded;  // By id.
  std::map<std::string, std::string> named_tokens;
};

Tokenizer::Model::Model(TokenizerFiles source_files, const std::filesystem::path& folder)
    : files(std::move(source_files)),
      vocabulary(ParseVocabulary(files, folder)),
      fingerprint(Hasher()
                      .Add(files.tokenizer_json)
                      .Add(vocabulary.bos_id)
                      .Add(vocabulary.eos_id)
                      .digest()) {
  if (files.tokenizer_config_json.empty()) {
    files.tokenizer_config_json = ToTokenizerConfigJson(vocabulary);
  }
  for (const auto& [role, id] :
       {std::pair{"bos_token", vocabulary.bos_id}, std::pair{"eos_token", vocabulary.eos_id},
        std::pair{"pad_token", vocabulary.pad_id}}) {
    if (id >= 0) named_tokens[role] = vocabulary.tokens[id].spelling;
  }
  const std::string source = (folder / "tokenizer.json").string();
  const std::unordered_map<int32_t, char> byte_of_id = AddByteTokens(source);
  for (int32_t id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    const Token& token = vocabulary.tokens[id];
    if (const auto byte = byte_of_id.find(id); byte != byte_of_id.end()) {
      decoded.emplace_back(1, byte->second);
      continue;
    }
    decoded.push_back(token.is_control ? "" : WithSpaces(token.spelling));
    bpe.AddSpelling(token.spelling);
    if (token.is_added) added_tokens.Add(token.spelling, id);
    if (token.is_control || token.spelling.empty()) continue;
    const Character first = FirstCharacter(token.spelling);
    if (first.bytes == token.spelling.size()) bpe.AddCharacter(first.code_point, id);
  }
  for (const auto& [left, right, merged] : vocabulary.merges) {
    Require(!byte_of_id.contains(left) && !byte_of_id.contains(right),
            "{}: merges of byte tokens are not supported", source);
    if (!IsControl(merged)) bpe.AddMerge(left, right, merged);
  }
}

std::unordered_map<int32_t, char> Tokenizer::Model::AddByteTokens(const std::string& source) {
  std::unordered_map<std::string_view, int32_t> id_of;
  for (int32_t id = 0; id < std::ssize(vocabulary.tokens); ++id) {
    const std::string& spelling = vocabulary.tokens[id].spelling;
    if (spelling.size() == 1 || spelling.starts_with("<0x")) id_of[spelling] = id;
  }
  std::unordered_map<int32_t, char> byte_of_id;
  for (int byte = 0; byte < 256; ++byte) {
    const auto letter = static_cast<char>(byte);
    if (const auto found = id_of.find(Format("<0x{:02X}>", byte)); found != id_of.end()) {
      bpe.AddByte(byte, found->second);
      byte_of_id[found->second] = letter;
    } else {
      // Gemma 1 and 2 have a tab in the place of <0x09>.
      Require(id_of.contains(std::string_view(&letter, 1)),
              "{} has no token <0x{:02X}>, so it cannot encode all text", source, byte);
    }
  }
  return byte_of_id;
}

Tokenizer::Tokenizer(TokenizerFiles files, const std::filesystem::path& folder)
    : model_(std::make_shared<const Model>(std::move(files), folder)) {}

Tokenizer Tokenizer::Load(const std::filesystem::path& folder) {
  std::error_code ignored;
  Require(std::filesystem::exists(folder / "tokenizer.json", ignored),
          "text needs a tokenizer, but {} is not a folder that holds a tokenizer.json",
          folder.string());
  return {{.tokenizer_json = ReadFile(folder / "tokenizer.json"),
           .tokenizer_model = ReadFileIfPresent(folder / "tokenizer.model"),
           .tokenizer_config_json = ReadFileIfPresent(folder / "tokenizer_config.json")},
          folder};
}

void Tokenizer::Save(const std::filesystem::path& folder) const {
  const TokenizerFiles& files = model_->files;
  CreateFolder(folder);
  if (!files.tokenizer_model.empty()) {
    WriteFileAtomically(folder / "tokenizer.model", files.tokenizer_model);
  }
  WriteFileAtomically(folder / "tokenizer_config.json", files.tokenizer_config_json);
  // Last, because a folder that has this file counts as holding a tokenizer.
  WriteFileAtomically(folder / "tokenizer.json", files.tokenizer_json);
}

std::vector<int32_t> Tokenizer::Encode(std::string_view text, bool parse_special) const {
  std::vector<AddedTokens::Match> whole = model_->added_tokens.FindAll(text);
  if (!parse_special) {
    std::erase_if(whole, [&](const auto& match) { return model_->IsControl(match.id); });
  }
  return model_->bpe.Encode(text, whole);
}

Encoding Tokenizer::EncodeExcept(std::string_view text, std::span<const ByteRange> plain) const {
  std::vector<AddedTokens::Match> whole = model_->added_tokens.FindAll(text);
  std::erase_if(whole, [&](const auto& match) {
    const auto next = std::ranges::upper_bound(plain, match.begin, {}, &ByteRange::end);
    return IsControl(match.id) && next != plain.end() && next->begin < match.end;
  });
  Encoding encoding{.ids = model_->bpe.Encode(text, whole)};
  size_t end = 0;
  for (const int32_t id : encoding.ids) {
    const size_t begin = end;
    for (const char byte : Spelling(id)) {
      end += byte == ' ' && text.substr(end).starts_with(kSpaceMark) ? kSpaceMark.size() : 1;
    }
    encoding.ranges.push_back({.begin = begin, .end = end});
  }
  return encoding;
}

std::string Tokenizer::Spelling(int32_t id) const {
  return IsControl(id) ? model_->vocabulary.tokens[id].spelling : Decode({&id, 1});
}

bool Tokenizer::IsControl(int32_t id) const {
  return id >= 0 && id < vocab_size() && model_->IsControl(id);
}

const std::map<std::string, std::string>& Tokenizer::named_tokens() const {
  return model_->named_tokens;
}

std::string Tokenizer::Decode(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) {
    if (id >= 0 && id < vocab_size()) text += model_->decoded[id];
  }
  return text;
}

std::string_view Tokenizer::WithoutLeadingBos(std::string_view text) const {
  if (bos_id() < 0) return text;
  const std::string& bos = model_->vocabulary.tokens[bos_id()].spelling;
  return text.starts_with(bos) ? text.substr(bos.size()) : text;
}

int64_t Tokenizer::CountControlStrings(std::string_view text) const {
  return std::ranges::count_if(model_->added_tokens.FindAll(text),
                               [&](const auto& match) { return model_->IsControl(match.id); });
}

size_t Tokenizer::LastCut(std::string_view text) const {
  size_t cut = text.empty() ? 0 : CharacterStart(text, text.size() - 1);
  while (cut > 0) {
    const size_t before = CharacterStart(text, cut - 1);
    if (!model_->bpe.MayJoin(FirstCharacter(text.substr(before)).code_point,
                             FirstCharacter(text.substr(cut)).code_point)) {
      break;
    }
    cut = before;
  }
  return cut;
}

uint64_t Tokenizer::fingerprint() const { return model_->fingerprint; }
int64_t Tokenizer::vocab_size() const { return std::ssize(model_->decoded); }
int32_t Tokenizer::bos_id() const { return model_->vocabulary.bos_id; }
int32_t Tokenizer::eos_id() const { return model_->vocabulary.eos_id; }
int32_t Tokenizer::pad_id() const { return model_->vocabulary.pad_id; }

}  // namespace lapidary
