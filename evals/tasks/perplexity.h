#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <numbers>

#include "backprop/batch/packing.h"
#include "backprop/model.h"
#include "evals/decoder.h"

namespace lapidary {

struct Score {
  double nats = 0;  // Summed over the scored tokens.
  int64_t tokens = 0;

  Score& operator+=(const Score& other) {
    nats += other.nats;
    tokens += other.tokens;
    return *this;
  }

  double loss() const { return nats / static_cast<double>(tokens); }
  double perplexity() const { return std::exp(loss()); }
  // Comparable across tokenizers, as loss is not. `bytes` is the UTF-8 size of the scored text.
  double BitsPerByte(int64_t bytes) const {
    return nats / std::numbers::ln2 / static_cast<double>(bytes);
  }
};

Score ScoreBatch(Context& context, const Model& model, const Batch& batch);

// Scores examples 0 to count - 1.
Score ScoreExamples(Context& context, const Model& model, int64_t count,
                    const std::function<Example(int64_t)>& example_at, const Packing& packing);

// The same through a KV cache, to measure what its type costs.
Score ScoreExamples(Decoder& decoder, int64_t count,
                    const std::function<Example(int64_t)>& example_at);

}  // namespace lapidary
