#include "util/text/tokenizer/tokenizer_json.h"

#include <algorithm>
#include <unordered_map>

#include "util/error.h"
#include "util/io/json.h"
#include "util/text/tokenizer/pipeline_json.h"

namespace lapidary {
namespace {

// The keys are strings inside the parsed file.
using IdOfSpelling = std::unordered_map<std::string_view, int32_t>;

const std::string& Text(const Json& value) { return value.get_ref<const std::string&>(); }

IdOfSpelling ReadTokens(const Json& vocab, std::string_view source, std::vector<Token>& tokens) {
  IdOfSpelling id_of(vocab.size());
  tokens.resize(vocab.size());
  for (const auto& [spelling, number] : vocab.get_ref<const Json::object_t&>()) {
    const int64_t id = number.is_number_integer() ? number.get<int64_t>() : -1;
    if (id < 0 || id >= std::ssize(tokens) || !tokens[id].spelling.empty()) {
      Fail("{}: the vocabulary's ids must run from 0 without gaps or repeats, but one is {}",
           source, Excerpt(number));
    }
    tokens[id].spelling = spelling;
    id_of[spelling] = static_cast<int32_t>(id);
  }
  return id_of;
}

void ReadAddedTokens(const Json& list, IdOfSpelling& id_of, std::vector<Token>& tokens) {
  for (const Json& added : list) {
    const std::string& spelling = Text(added.at("content"));
    if (spelling.empty()) continue;
    // As in `tokenizers`, one that is not in the vocabulary takes the next id, whatever it states.
    const auto [entry, is_new] = id_of.try_emplace(spelling, static_cast<int32_t>(tokens.size()));
    if (is_new) tokens.push_back({.spelling = spelling, .is_extra = true});
    Token& token = tokens[entry->second];
    token.is_added = true;
    token.is_control = token.is_control || added.value("special", false);
    token.normalized = added.value("normalized", false);
    token.lstrip = added.value("lstrip", false);
    token.rstrip = added.value("rstrip", false);
    token.single_word = added.value("single_word", false);
  }
}

// A merge is written as ["left", "right"] or as "left right".
std::array<int32_t, 3> ReadMerge(const Json& merge, const IdOfSpelling& id_of,
                                 std::string_view source) {
  std::string_view left = Text(merge.is_string() ? merge : merge.at(0));
  std::string_view right;
  if (merge.is_string()) {
    const size_t space = std::min(left.find(' '), left.size());
    right = left.substr(std::min(space + 1, left.size()));
    left = left.substr(0, space);
  } else {
    right = Text(merge.at(1));
  }
  const auto find = [&](std::string_view spelling) {
    const auto found = id_of.find(spelling);
    Require(found != id_of.end(), R"({}: a merge needs "{}", which is not in the vocabulary)",
            source, spelling);
    return found->second;
  };
  return {find(left), find(right), find(std::string(left).append(right))};
}

Vocabulary ReadVocabulary(const Json& json, std::string_view source) {
  const Json& model = json.at("model");
  Vocabulary vocabulary;
  IdOfSpelling id_of = ReadTokens(model.at("vocab"), source, vocabulary.tokens);
  for (const Json& merge : model.at("merges")) {
    vocabulary.merges.push_back(ReadMerge(merge, id_of, source));
  }
  if (const Json unknown = model.value("unk_token", Json()); unknown.is_string()) {
    if (id_of.contains(Text(unknown))) vocabulary.unknown_id = id_of.at(Text(unknown));
  }
  if (json.contains("added_tokens")) {
    ReadAddedTokens(json["added_tokens"], id_of, vocabulary.tokens);
  }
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
  const Json json = ParseJson(text, source);
  try {
    return {.pipeline = ReadPipeline(json, source), .vocabulary = ReadVocabulary(json, source)};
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
