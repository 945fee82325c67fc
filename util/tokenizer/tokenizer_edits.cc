#include "util/tokenizer/tokenizer_edits.h"

#include <algorithm>
#include <vector>

#include "util/io/json.h"

namespace lapidary {
namespace {

// Where tokenizer_config.json repeats the added tokens, by id.
constexpr const char* kTokensInConfig = "added_tokens_decoder";

// The last `count` tokens, or fewer, that only hold a place: those of Gemma and Llama 3, unless the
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
    const bool is_reserved = token.spelling.starts_with("<unused") ||
                             token.spelling.starts_with("<|reserved_special_token_");
    // A byte-level vocabulary would read the new spelling as a code for bytes.
    const bool can_be_renamed = !is_merged[id] && (token.is_extra || !pipeline.byte_level);
    if (is_reserved && can_be_renamed && uses.find(token.spelling) == std::string::npos)
      ids.push_back(id);
  }
  std::ranges::reverse(ids);
  return ids;
}

}  // namespace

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
