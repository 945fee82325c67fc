#pragma once

#include <span>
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

// By default with Gemma's pipeline.
std::string ToTokenizerJson(const Vocabulary& vocabulary,
                            const Pipeline& pipeline = {.marks_spaces = true});

// The tokenizer.json `text`, which has been read once already, with other tokens and merges.
// `new_ids` gives the id that each of its tokens now has, or -1.
std::string WithVocabulary(std::string_view text, const Vocabulary& vocabulary,
                           std::span<const int32_t> new_ids);

}  // namespace lapidary
