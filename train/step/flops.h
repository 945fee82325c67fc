#pragma once

#include <cstdint>

#include "backprop/config.h"

namespace lapidary {

// The mean number of keys that a token of an example sees. `window` is 0 for none.
double MeanKeysSeen(int64_t seq_len, int64_t window);

// The multiplications and additions of one token's forward and backward pass, in an example of
// `seq_len`. Masked attention scores and recomputation are not counted.
double TrainingFlopsPerToken(const ModelConfig& config, int64_t seq_len,
                             const LoraConfig& lora = {});

}  // namespace lapidary
