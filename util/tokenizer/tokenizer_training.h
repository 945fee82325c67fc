#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "util/tokenizer/tokenizer.h"

namespace lapidary {

// Six control tokens, four runs of tabs, 256 bytes and the space.
inline constexpr int64_t kMinVocabSize = 267;
inline constexpr int64_t kMaxVocabSize = int64_t{1} << 20;

// Learns a BPE tokenizer with Gemma's conventions from chunks of UTF-8 text of a few kilobytes
// each. It is smaller than `vocab_size` if the text runs out of pairs to merge.
Tokenizer TrainTokenizer(const std::vector<std::string>& chunks, int64_t vocab_size);

}  // namespace lapidary
