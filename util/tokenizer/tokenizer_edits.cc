#include "util/tokenizer/tokenizer_edits.h"

#include <algorithm>
#include <set>
#include <utility>
#include <vector>

#include "util/io/json.h"

namespace lapidary {
namespace {

// Where tokenizer_config.json repeats the added tokens, by id.
constexpr const char* kTokensInConfig = "added_tokens_decoder";

// The last `count` placeholders, or fewer, unless the
// config has found a use for them. Published fine-tunes that do so in silence take the first ones.
std::vector<int32_t> FindPlaceholders(const TokenizerDefinition& definition, Json config,
                                      const std::string& special_tokens_map, size_t count) {
  const auto& [pipeline, vocabulary] = definition;
  config.erase(kTokensInConfig);
  const std::string uses = config.dump() + special_tokens_map;
  std::vector<bool> is_merged(vocabulary.tokens.size());
  for (const auto& merge : vocabulary.merges) {
    for (const int32_t id : merge) is_merged[id] = true;
  }
  std::vector<int32_t> ids;
  for (auto id = static_cast<int32_t>(is_merged.size()); id-- > 0 && ids.size() < count;) {
    const Token& token = vocabulary.tokens[id];
    // A byte-level vocabulary would read the new spelling as a code for bytes.
    const bool can_be_renamed = !is_merged[id] && (token.is_extra || !pipeline.byte_level);
    if (IsPlaceholder(token) && can_be_renamed && uses.find(token.spelling) == std::string::npos)
      ids.push_back(id);
  }
  std::ranges::reverse(ids);
  return ids;
}

void AddStrings(const Json& value, std::set<std::string>& strings) {
  if (value.is_string()) strings.insert(value.get<std::string>());
  if (!value.is_structured()) return;
  for (const Json& inner : value) AddStrings(inner, strings);
}

Vocabulary Renumbered(const Vocabulary& whole, std::span<const int32_t> new_ids) {
  Vocabulary part;
  for (size_t id = 0; id < new_ids.size(); ++id) {
    if (new_ids[id] >= 0) part.tokens.push_back(whole.tokens[id]);
  }
  for (auto merge : whole.merges) {
    for (int32_t& id : merge) id = new_ids[id];
    if (std::ranges::min(merge) >= 0) part.merges.push_back(merge);
  }
  return part;
}

}  // namespace

std::set<std::string> StringsInConfigs(const TokenizerFiles& files) {
  std::set<std::string> strings;
  for (const std::string* text : {&files.tokenizer_config_json, &files.special_tokens_map_json}) {
    if (text->empty()) continue;
    Json config = Json::parse(*text);
    config.erase(kTokensInConfig);
    AddStrings(config, strings);
  }
  return strings;
}

TokenizerFiles WithAddedTokens(TokenizerFiles files, const TokenizerDefinition& definition,
                               std::span<const std::string> tokens) {
  const std::vector<Token>& known = definition.vocabulary.tokens;
  Json tokenizer = Json::parse(files.tokenizer_json);
  Json config = Json::parse(files.tokenizer_config_json);
  Json& vocab = tokenizer["model"]["vocab"];
  if (tokenizer["added_tokens"].is_null()) tokenizer["added_tokens"] = Json::array();
  auto& added = tokenizer["added_tokens"].get_ref<Json::array_t&>();

  const auto is_new = [&](const std::string& spelling) { return !vocab.contains(spelling); };
  std::vector<int32_t> free_ids = FindPlaceholders(
      definition, config, files.special_tokens_map_json, std::ranges::count_if(tokens, is_new));
  for (size_t id = known.size(); free_ids.size() < tokens.size(); ++id)
    free_ids.push_back(static_cast<int32_t>(id));

  auto next_id = free_ids.begin();
  for (const std::string& spelling : tokens) {
    const int32_t id = is_new(spelling) ? *next_id++ : vocab[spelling].get<int32_t>();
    const std::string& former = id < std::ssize(known) ? known[id].spelling : spelling;
    if (vocab.erase(former) > 0) vocab[spelling] = id;

    Json entry = {{"content", spelling}, {"special", false}, {"normalized", false},
                  {"lstrip", false},     {"rstrip", false},  {"single_word", false}};
    if (config.contains(kTokensInConfig) && config[kTokensInConfig].is_object())
      config[kTokensInConfig][std::to_string(id)] = entry;
    entry["id"] = id;
    // Ids follow from the order of this list, so a placeholder is replaced where it stands.
    const auto place =
        std::ranges::find_if(added, [&](const Json& other) { return other["content"] == former; });
    (place != added.end() ? *place : added.emplace_back()) = entry;
  }
  files.tokenizer_json = ToJsonLine(tokenizer);
  files.tokenizer_config_json = config.dump();
  // SentencePiece's form would go on giving the old ids.
  files.tokenizer_model.clear();
  files.added_tokens_json.clear();
  return files;
}

TokenizerFiles WithFewerTokens(const TokenizerFiles& files, const Vocabulary& vocabulary,
                               std::span<const int32_t> new_ids) {
  Json config = Json::object();
  if (!files.tokenizer_config_json.empty()) config = Json::parse(files.tokenizer_config_json);
  if (config.contains(kTokensInConfig)) {
    // transformers would bring back a dropped token that stayed here, with an id past the table.
    const Json old = std::exchange(config[kTokensInConfig], Json::object());
    for (size_t id = 0; id < new_ids.size(); ++id) {
      if (new_ids[id] >= 0 && old.contains(std::to_string(id)))
        config[kTokensInConfig][std::to_string(new_ids[id])] = old[std::to_string(id)];
    }
  }
  // Without SentencePiece's form, which would go on giving the old ids.
  TokenizerFiles fewer = {.special_tokens_map_json = files.special_tokens_map_json};
  fewer.tokenizer_config_json = config.dump();
  fewer.tokenizer_json =
      WithVocabulary(files.tokenizer_json, Renumbered(vocabulary, new_ids), new_ids);
  return fewer;
}

TokenizerFiles WithEosToken(TokenizerFiles files, const std::string& spelling) {
  for (std::string* text : {&files.tokenizer_config_json, &files.special_tokens_map_json}) {
    if (text->empty()) continue;
    Json roles = Json::parse(*text);
    roles["eos_token"] = spelling;
    *text = roles.dump(2) + '\n';
  }
  return files;
}

}  // namespace lapidary
