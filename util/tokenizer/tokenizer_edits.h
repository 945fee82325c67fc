#pragma once

#include <set>
#include <span>
#include <string>

#include "util/tokenizer/tokenizer.h"
#include "util/tokenizer/tokenizer_json.h"

// Changes to a tokenizer's files, which must have been read once already.
namespace lapidary {

// Among them is the spelling of each token that has a role.
std::set<std::string> StringsInConfigs(const TokenizerFiles& files);

// As Tokenizer::WithTokens. `definition` is what the files describe, and `tokens` are distinct and
// not yet added tokens.
TokenizerFiles WithAddedTokens(TokenizerFiles files, const TokenizerDefinition& definition,
                               std::span<const std::string> tokens);

// `new_ids` has -1 for each of the vocabulary's tokens that is dropped, and counts up from 0 over
// the others. A merge stays if its two parts and its result do.
TokenizerFiles WithFewerTokens(const TokenizerFiles& files, const Vocabulary& vocabulary,
                               std::span<const int32_t> new_ids);

TokenizerFiles WithEosToken(TokenizerFiles files, const std::string& spelling);

}  // namespace lapidary
