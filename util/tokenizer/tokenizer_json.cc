#include "util/tokenizer/tokenizer_json.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "util/error.h"
#include "util/io/json.h"
#include "util/tokenizer/pipeline_json.h"
#include "util/utf8.h"

namespace lapidary {
namespace {

// A tokenizer.json with its two long lists kept flat. As a tree, Gemma's takes a second to build.
struct TokenizerFile {
  struct Entry {
    std::string spelling;
    uint64_t id;
  };
  // Its left part starts in `merge_text` where the merge before it ends.
  struct Merge {
    size_t middle;
    size_t end;
  };

  Json tree;  // With model.vocab and model.merges empty.
  std::vector<Entry> vocab;
  std::vector<Merge> merges;
  std::string merge_text;
};

// Reads the two lists itself, several times as fast as the library, and leaves it all the rest.
class Reader {
 public:
  // `source` names the file in messages.
  Reader(std::string_view text, std::string_view source) : text_(text), source_(source) {}

  TokenizerFile Read() && {
    Expect(FindInvalidUtf8(text_) == std::string_view::npos);
    if (text_.starts_with("\xEF\xBB\xBF")) at_ = 3;
    if (Next() == '{') ReadMembers([&](std::string_view key) { ReadTopLevel(key); });
    outside_lists_ += text_.substr(copied_);
    try {
      file_.tree = ParseJson(outside_lists_, source_);
    } catch (const Error&) {
      Expect(false);  // Its lines are not numbered as the file's.
    }
    return std::move(file_);
  }

 private:
  // Text that is not JSON gets the message that it would in any other file.
  void Expect(bool holds) const {
    if (holds) [[likely]]
      return;
    ParseJson(text_, source_);
    Fail(
        "{}: the model's vocab must give each token an id, and each of its merges must have two "
        "parts, but at byte {} there is {}",
        source_, at_, Excerpt(std::string(text_.substr(at_, 20))));
  }

  // The next byte that is not white space, or 0 at the end.
  char Next() {
    for (size_t at = at_; at < text_.size(); ++at) {
      const char byte = text_[at];
      if (byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t') continue;
      at_ = at;
      return byte;
    }
    return 0;
  }

  bool Take(char byte) {
    if (Next() != byte) return false;
    ++at_;
    return true;
  }

  // Valid until the next call.
  std::string_view String() {
    Expect(Next() == '"');
    size_t end = at_ + 1;
    bool is_plain = true;
    for (; end < text_.size() && text_[end] != '"'; ++end) {
      is_plain = is_plain && text_[end] != '\\' && static_cast<uint8_t>(text_[end]) >= ' ';
      if (text_[end] == '\\') ++end;
    }
    Expect(end < text_.size());
    const std::string_view literal = text_.substr(at_, end + 1 - at_);
    at_ = end + 1;
    if (is_plain) return literal.substr(1, literal.size() - 2);
    const Json value = Json::parse(literal, nullptr, /*allow_exceptions=*/false);
    Expect(value.is_string());
    return value.get_to(unescaped_);
  }

  // Goes to the comma or bracket after a value, which the library will check.
  void Skip() {
    int64_t depth = 0;
    for (char byte = Next(); depth > 0 || (byte != ',' && byte != '}'); byte = Next()) {
      Expect(byte != 0);
      if (byte == '"') {
        String();
        continue;
      }
      if (byte == '{' || byte == '[') ++depth;
      if (byte == '}' || byte == ']') --depth;
      ++at_;
    }
  }

  // From a container's opening bracket to past `closing`.
  template <typename ReadItem>
  void ReadItems(char closing, const ReadItem& read_item) {
    ++at_;
    if (Take(closing)) return;
    read_item();
    while (Take(',')) read_item();
    Expect(Take(closing));
  }

  template <typename ReadValue>
  void ReadMembers(const ReadValue& read_value) {
    ReadItems('}', [&] {
      const std::string_view key = String();
      Expect(Take(':'));
      read_value(key);
    });
  }

  void ReadTopLevel(std::string_view key) {
    if (key == "model" && Next() == '{') {
      ReadMembers([&](std::string_view field) { ReadInModel(field); });
    } else {
      Skip();
    }
  }

  void ReadInModel(std::string_view key) {
    const bool is_vocab = key == "vocab" && Next() == '{';
    if (!is_vocab && (key != "merges" || Next() != '[')) {
      Skip();
      return;
    }
    outside_lists_ += text_.substr(copied_, at_ + 1 - copied_);
    if (is_vocab) {
      ReadMembers([&](std::string_view spelling) { ReadEntry(spelling); });
    } else {
      ReadItems(']', [&] { ReadMerge(); });
    }
    copied_ = at_ - 1;
  }

  void ReadEntry(std::string_view spelling) {
    const bool starts_with_zero = Next() == '0';
    const char* const digits = text_.data() + at_;
    uint64_t id = 0;
    const auto [end, error] = std::from_chars(digits, text_.data() + text_.size(), id);
    Expect(error == std::errc() && (!starts_with_zero || end == digits + 1));
    at_ += end - digits;
    file_.vocab.push_back({.spelling = std::string(spelling), .id = id});
  }

  // It is written as ["left", "right"] or as "left right".
  void ReadMerge() {
    std::string& text = file_.merge_text;
    size_t middle = 0;
    if (Take('[')) {
      middle = text.append(String()).size();
      Expect(Take(','));
      text += String();
      Expect(Take(']'));
    } else {
      const std::string_view both = String();
      const size_t space = std::min(both.find(' '), both.size());
      middle = text.append(both.substr(0, space)).size();
      text += both.substr(std::min(space + 1, both.size()));
    }
    file_.merges.push_back({.middle = middle, .end = text.size()});
  }

  std::string_view text_;
  std::string_view source_;
  size_t at_ = 0;
  std::string unescaped_;
  std::string outside_lists_;  // The text up to `copied_`, with the lists emptied.
  size_t copied_ = 0;
  TokenizerFile file_;
};

// The ids of tokens by their spellings, in one flat array: Gemma's merges make 1.5 million
// look-ups.
class TokenIndex {
 public:
  TokenIndex(const std::vector<Token>& tokens, size_t capacity)
      : tokens_(&tokens), ids_(std::bit_ceil(4 * capacity + 1), -1) {}

  // -1 for an unknown spelling, whose id may then be assigned.
  int32_t& operator[](std::string_view spelling) {
    for (size_t probe = std::hash<std::string_view>()(spelling);; ++probe) {
      int32_t& id = ids_[probe & (ids_.size() - 1)];
      if (id < 0 || (*tokens_)[id].spelling == spelling) return id;
    }
  }

 private:
  const std::vector<Token>* tokens_;
  std::vector<int32_t> ids_;
};

void ReadTokens(const TokenizerFile& file, std::string_view source, TokenIndex& id_of,
                std::vector<Token>& tokens) {
  tokens.resize(file.vocab.size());
  for (const auto& [spelling, id] : file.vocab) {
    Require(id < tokens.size() && tokens[id].spelling.empty(),
            "{}: the vocabulary's ids must run from 0 without gaps or repeats, but one is {}",
            source, id);
    tokens[id].spelling = spelling;
    id_of[spelling] = static_cast<int32_t>(id);
  }
}

void ReadAddedTokens(const Json& list, TokenIndex& id_of, std::vector<Token>& tokens) {
  for (const Json& added : list) {
    const std::string spelling = added.at("content");
    if (spelling.empty()) continue;
    // As in `tokenizers`, one that is not in the vocabulary takes the next id, whatever it states.
    int32_t& id = id_of[spelling];
    if (id < 0) {
      id = static_cast<int32_t>(tokens.size());
      tokens.push_back({.spelling = spelling, .is_extra = true});
    }
    Token& token = tokens[id];
    token.is_added = true;
    token.is_control = token.is_control || added.value("special", false);
    token.normalized = added.value("normalized", false);
    token.lstrip = added.value("lstrip", false);
    token.rstrip = added.value("rstrip", false);
    token.single_word = added.value("single_word", false);
  }
}

std::vector<std::array<int32_t, 3>> ReadMerges(const TokenizerFile& file, std::string_view source,
                                               TokenIndex& id_of) {
  const auto find = [&](size_t begin, size_t end) {
    const auto spelling = std::string_view(file.merge_text).substr(begin, end - begin);
    const int32_t id = id_of[spelling];
    Require(id >= 0, R"({}: a merge needs "{}", which is not in the vocabulary)", source, spelling);
    return id;
  };
  std::vector<std::array<int32_t, 3>> merges;
  size_t begin = 0;
  for (const auto& [middle, end] : file.merges) {
    merges.push_back({find(begin, middle), find(middle, end), find(begin, end)});
    begin = end;
  }
  return merges;
}

Vocabulary ReadVocabulary(const TokenizerFile& file, std::string_view source) {
  const Json& json = file.tree;
  const Json& model = json.at("model");
  Require(model.at("vocab").is_object() && model.at("merges").is_array(),
          "{}: the model's vocab must be an object, and its merges a list", source);
  const Json added = json.value("added_tokens", Json());
  Vocabulary vocabulary;
  TokenIndex id_of(vocabulary.tokens, file.vocab.size() + added.size());
  ReadTokens(file, source, id_of, vocabulary.tokens);
  vocabulary.merges = ReadMerges(file, source, id_of);
  if (const Json unknown = model.value("unk_token", Json()); unknown.is_string()) {
    vocabulary.unknown_id = id_of[unknown.get<std::string>()];
  }
  ReadAddedTokens(added, id_of, vocabulary.tokens);
  if (const Json bos = ReadLeadingId(json, source); !bos.is_null()) {
    Require(bos.is_number_unsigned() && bos.get<size_t>() < vocabulary.tokens.size(),
            "{}: the post_processor adds the id {}, which is not in the vocabulary", source,
            Excerpt(bos));
    vocabulary.bos_id = bos;
  }
  return vocabulary;
}

Json BosTemplate(const std::string& bos, int32_t bos_id) {
  const auto piece = [](const char* kind, const std::string& id, int type) {
    return Json{{kind, {{"id", id}, {"type_id", type}}}};
  };
  const Json single = {piece("SpecialToken", bos, 0), piece("Sequence", "A", 0)};
  const Json pair = {single[0], single[1], piece("SpecialToken", bos, 1),
                     piece("Sequence", "B", 1)};
  const Json token = {{"id", bos}, {"ids", Json::array({bos_id})}, {"tokens", Json::array({bos})}};
  return {{"type", "TemplateProcessing"},
          {"single", single},
          {"pair", pair},
          {"special_tokens", {{bos, token}}}};
}

}  // namespace

TokenizerDefinition ParseTokenizerJson(std::string_view text, std::string_view source) {
  const TokenizerFile file = Reader(text, source).Read();
  try {
    return {.pipeline = ReadPipeline(file.tree, source),
            .vocabulary = ReadVocabulary(file, source)};
  } catch (const Json::exception& error) {
    Fail("{} does not describe a tokenizer: {}", source, error.what());
  }
}

std::string ToTokenizerJson(const Vocabulary& vocabulary) {
  const std::vector<Token>& tokens = vocabulary.tokens;
  Json vocab = Json::object();
  Json added = Json::array();
  for (size_t id = 0; id < tokens.size(); ++id) {
    vocab[tokens[id].spelling] = id;
    if (!tokens[id].is_added) continue;
    added.push_back({{"id", id},
                     {"content", tokens[id].spelling},
                     {"single_word", tokens[id].single_word},
                     {"lstrip", tokens[id].lstrip},
                     {"rstrip", tokens[id].rstrip},
                     {"normalized", tokens[id].normalized},
                     {"special", tokens[id].is_control}});
  }
  Json merges = Json::array();
  for (const auto& [left, right, merged] : vocabulary.merges) {
    merges.push_back(Json::array({tokens[left].spelling, tokens[right].spelling}));
  }
  const Json model = {{"type", "BPE"},         {"unk_token", "<unk>"}, {"fuse_unk", true},
                      {"byte_fallback", true}, {"vocab", vocab},       {"merges", merges}};
  return ToJsonLine(
      {{"version", "1.0"},
       {"added_tokens", added},
       {"normalizer", SpaceMarkNormalizer()},
       {"pre_tokenizer", nullptr},
       {"post_processor", BosTemplate(tokens[vocabulary.bos_id].spelling, vocabulary.bos_id)},
       {"decoder", ByteFallbackDecoder()},
       {"model", model}});
}

}  // namespace lapidary
