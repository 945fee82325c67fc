#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "util/io/gguf.h"
#include "util/tokenizer/tokenizer.h"
#include "util/tokenizer/tokenizer_json.h"

namespace lapidary {

enum class GgufTokenType : uint8_t {
  kNormal = 1,
  kUnknown,
  kControl,
  kUserDefined,
  kUnused,
  kByte
};

// The keys with which llama.cpp gives this tokenizer's ids, for a model whose embedding has `rows`
// rows. Throws if it would give others for ordinary text, and adds to `warnings` if for unusual
// text. `source` names the tokenizer.json.
GgufMetadata GgufVocabulary(const TokenizerDefinition& definition, int64_t rows,
                            const std::string& source, std::vector<std::string>& warnings);

// The keys that give tokens their roles. The stop tokens come in order of importance.
GgufMetadata GgufTokenRoles(const Tokenizer& tokenizer, int64_t rows, std::vector<int32_t> stop_ids,
                            std::vector<std::string>& warnings);

// Whether it is one of Gemma 4's control tokens that are stored as user-defined, since llama-server
// would otherwise drop them before it parses calls and reasoning.
bool IsParsedMark(std::string_view spelling);

// The key that lists the merges, which GgufVocabulary gives only for a byte-level tokenizer.
GgufMetadata GgufMerges(const TokenizerDefinition& definition);

}  // namespace lapidary
