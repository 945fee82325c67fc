#include "util/tokenizer/tokenizer_json.h"

#include <algorithm>
#include <bit>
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

// Each event returns false to stop at text that is not JSON, or that nests absurdly.
class Reader final : public Json::json_sax_t {
 public:
  Reader(TokenizerFile& file, std::string_view source) : file_(&file), source_(source) {}

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return Add(value); }
  bool binary(Json::binary_t& /*value*/) override { return false; }
  bool parse_error(size_t /*offset*/, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    return false;
  }

  bool key(std::string& name) override {
    key_ = name;
    return true;
  }

  bool number_unsigned(uint64_t value) override {
    if (place_ != Place::kVocab) return Add(value);
    file_->vocab.push_back({.spelling = key_, .id = value});
    return true;
  }

  // A merge is written as ["left", "right"] or as "left right".
  bool string(std::string& value) override {
    const std::string_view text = value;
    if (place_ == Place::kMerges) {
      const size_t space = std::min(text.find(' '), text.size());
      AddLeft(text.substr(0, space));
      AddRight(text.substr(std::min(space + 1, text.size())));
    } else if (place_ == Place::kLeft) {
      AddLeft(text);
      place_ = Place::kRight;
    } else if (place_ == Place::kRight) {
      AddRight(text);
      place_ = Place::kAfterRight;
    } else {
      return Add(value);
    }
    return true;
  }

  bool start_object(size_t /*size*/) override {
    return Open(Json::object(), "vocab", Place::kVocab);
  }
  bool end_object() override { return Close(); }

  bool start_array(size_t /*size*/) override {
    if (place_ != Place::kMerges) return Open(Json::array(), "merges", Place::kMerges);
    place_ = Place::kLeft;
    return true;
  }

  bool end_array() override {
    Require(place_ != Place::kLeft && place_ != Place::kRight,
            "{}: one of the merges has fewer than two parts", source_);
    if (place_ != Place::kAfterRight) return Close();
    place_ = Place::kMerges;
    return true;
  }

 private:
  enum class Place : uint8_t { kTree, kVocab, kMerges, kLeft, kRight, kAfterRight };
  static constexpr size_t kMaxDepth = 128;

  Json& Insert(Json value) {
    if (place_ != Place::kTree) {
      Fail("{}: {} does not belong in the model's {}", source_, Excerpt(value),
           place_ == Place::kVocab ? "vocab" : "merges");
    }
    if (open_.empty()) return file_->tree = std::move(value);
    Json& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back(std::move(value))
                             : parent[key_] = std::move(value);
  }

  bool Add(Json value) {
    Insert(std::move(value));
    return true;
  }

  // Enters `list` if the container is the model's field `name`.
  bool Open(Json container, std::string_view name, Place list) {
    if (open_.size() == 1) in_model_ = key_ == "model";
    open_.push_back(&Insert(std::move(container)));
    if (in_model_ && open_.size() == 3 && key_ == name) place_ = list;
    return open_.size() <= kMaxDepth;
  }

  bool Close() {
    open_.pop_back();
    place_ = Place::kTree;
    return true;
  }

  void AddLeft(std::string_view part) {
    file_->merges.push_back({.middle = file_->merge_text.append(part).size()});
  }
  void AddRight(std::string_view part) {
    file_->merges.back().end = file_->merge_text.append(part).size();
  }

  TokenizerFile* file_;
  std::string_view source_;
  std::vector<Json*> open_;
  std::string key_;
  bool in_model_ = false;
  Place place_ = Place::kTree;
};

// `source` names the file in messages.
TokenizerFile ParseTokenizerFile(std::string_view text, std::string_view source) {
  TokenizerFile file;
  Reader reader(file, source);
  if (!Json::sax_parse(text, &reader)) {
    ParseJson(text, source);  // Throws the message that every other JSON file would get.
    Fail("{} nests too deeply", source);
  }
  return file;
}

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

void PutVocabulary(const Vocabulary& vocabulary, Json& tree) {
  const std::vector<Token>& tokens = vocabulary.tokens;
  Json vocab = Json::object();
  Json added = Json::array();
  for (size_t id = 0; id < tokens.size(); ++id) {
    if (!tokens[id].is_extra) vocab[tokens[id].spelling] = id;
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
  tree["added_tokens"] = std::move(added);
  tree["model"]["vocab"] = std::move(vocab);
  tree["model"]["merges"] = std::move(merges);
}

// Within a post-processor, or the settings for padding.
void RenumberSpecialTokens(Json& part, std::span<const int32_t> new_ids) {
  if (!part.is_structured()) return;
  const auto renumber = [&](Json& id) {
    Require(id.is_number_unsigned() && id < new_ids.size() && new_ids[id.get<size_t>()] >= 0,
            "tokenizer.json puts the id {} around texts, but it is not that of an added token",
            Excerpt(id));
    id = new_ids[id.get<size_t>()];
  };
  if (part.contains("pad_id")) renumber(part["pad_id"]);
  if (part.contains("ids")) std::ranges::for_each(part["ids"], renumber);
  for (Json& inner : part) RenumberSpecialTokens(inner, new_ids);
}

}  // namespace

TokenizerDefinition ParseTokenizerJson(std::string_view text, std::string_view source) {
  const TokenizerFile file = ParseTokenizerFile(text, source);
  try {
    return {.pipeline = ReadPipeline(file.tree, source),
            .vocabulary = ReadVocabulary(file, source)};
  } catch (const Json::exception& error) {
    Fail("{} does not describe a tokenizer: {}", source, error.what());
  }
}

std::string ToTokenizerJson(const Vocabulary& vocabulary, const Pipeline& pipeline) {
  const auto& [tokens, merges, bos_id, unknown_id] = vocabulary;
  Json tree = PipelineToJson(pipeline);
  if (!pipeline.byte_level)
    tree["model"]["unk_token"] = unknown_id < 0 ? "<unk>" : tokens[unknown_id].spelling;
  tree["post_processor"] = bos_id < 0 ? Json() : BosTemplate(tokens[bos_id].spelling, bos_id);
  PutVocabulary(vocabulary, tree);
  return ToJsonLine(tree);
}

std::string WithVocabulary(std::string_view text, const Vocabulary& vocabulary,
                           std::span<const int32_t> new_ids) {
  Json tree = ParseTokenizerFile(text, "tokenizer.json").tree;
  RenumberSpecialTokens(tree["post_processor"], new_ids);
  RenumberSpecialTokens(tree["padding"], new_ids);
  PutVocabulary(vocabulary, tree);
  return ToJsonLine(tree);
}

}  // namespace lapidary
