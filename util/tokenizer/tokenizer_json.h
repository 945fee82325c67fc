#pragma once

#include <string>
#include <string_view>

#include "util/tokenizer/pipeline.h"
#include "util/tokenizer/vocabulary.h"

namespace lapidary {

struct TokenizerDefinition {
  Pipeline pipeline;
  Vocabulary vocabulary;
};

// `source` names the file in messages.
TokenizerDefinition ParseTokenizerJson(std::string_view text, std::string_view source);

// Writes Gemma's pipeline, for a vocabulary that has <unk> and a BOS token.
std::string ToTokenizerJson(const Vocabulary& vocabulary);

}  // namespace lapidary
