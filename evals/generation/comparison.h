#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backprop/model.h"
#include "util/random.h"
#include "util/thread_pool.h"

// Compares what two models predict, without having both in memory.
namespace lapidary {

// Tokens to feed a model. What it predicts after each of the last `scored` is compared.
struct Probe {
  static constexpr int64_t kMaxScored = 32;

  std::vector<int32_t> tokens;
  int64_t scored = 0;
};

// The cache in which SampleProbes decodes: whole probes side by side, since a step costs little
// more for a few sequences than for one.
CacheShape SamplingShape(int64_t scored, int64_t capacity);

// The model's own continuations of each prompt in turn, until `scored` tokens are. A probe has at
// most `capacity` tokens, and so has a prompt.
std::vector<Probe> SampleProbes(Context& context, const Model& model,
                                std::span<const std::vector<int32_t>> prompts, int64_t scored,
                                int64_t capacity, const Random& random);

// The logits at each scored place: [places][vocabulary, or a classifier's labels].
using Predictions = std::vector<std::vector<float>>;

Predictions Predict(Context& context, const Model& model, std::span<const Probe> probes);
// Asks the arena for the most that Predict can need, for probes of up to so many tokens.
void PlanPredictions(Context& context, const Model& model, int64_t longest);

struct Divergence {
  int64_t tokens = 0;
  double kl = 0;             // The mean of KL(expected || actual), in nats.
  double top_agreement = 0;  // The share of places with the same likeliest token.
};

Divergence Compare(const Predictions& expected, const Predictions& actual, ThreadPool& pool);

// |actual - expected| / |expected| over all the logits. NaN if any is not finite.
double LogitError(const Predictions& expected, const Predictions& actual);

}  // namespace lapidary
