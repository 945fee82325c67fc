#include "util/tokenizer/tokenizer_config.h"

#include <utility>

#include "util/error.h"
#include "util/io/json.h"

namespace lapidary {
namespace {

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

}  // namespace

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

}  // namespace lapidary
