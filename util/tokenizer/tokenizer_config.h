#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "util/tokenizer/tokenizer.h"
#include "util/tokenizer/tokenizer_json.h"

// tokenizer_config.json and special_tokens_map.json, which give tokens their roles in transformers.
namespace lapidary {

struct TokenizerConfig {
  std::map<std::string, std::string> named_tokens;
  // A tokenizer_config.json with which transformers 4 and 5 take tokenizer.json as it stands.
  std::string portable_json;
};

// Messages say that the files are in `folder`. A role that they leave open goes to the control
// token that usually has it, such as <eos> or </s>.
TokenizerConfig ReadTokenizerConfig(const TokenizerFiles& files,
                                    const TokenizerDefinition& definition,
                                    const std::filesystem::path& folder);

}  // namespace lapidary
