#pragma once

#include <span>
#include <string>

#include "util/tokenizer/tokenizer.h"
#include "util/tokenizer/tokenizer_json.h"

// Changes to a tokenizer's files, which must have been read once already.
namespace lapidary {

// As Tokenizer::WithTokens. `definition` is what the files describe, and `tokens` are distinct and
// not yet added tokens.
TokenizerFiles WithAddedTokens(TokenizerFiles files, const TokenizerDefinition& definition,
                               std::span<const std::string> tokens);

TokenizerFiles WithEosToken(TokenizerFiles files, const std::string& spelling);

}  // namespace lapidary
