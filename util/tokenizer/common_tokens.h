#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "util/tokenizer/tokenizer_json.h"

namespace lapidary {

// The tokens that text is merged into, from the likeliest to the least likely in the language of a
// sample. `sample` has the distinct ids of that.
std::vector<int32_t> CommonTokens(const TokenizerDefinition& definition,
                                  std::span<const int32_t> sample);

}  // namespace lapidary
