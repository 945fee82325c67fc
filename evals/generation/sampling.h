#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace lapidary {

// In the order in which they act, as in transformers.
struct Sampling {
  double repetition_penalty = 1;  // Divides a seen token's logit, or multiplies it if negative.
  std::vector<int32_t> suppressed_ids;
  double temperature = 0;  // 0 takes the first of the likeliest.
  int64_t top_k = 0;       // Keeps so many of the likeliest; 0 for all.
  double top_p = 1;  // Keeps the fewest of the likeliest that have this share of what is left.
  double min_p = 0;  // Keeps those that are at least this share as likely as the likeliest.
};

// Draws the token that follows `history`, given `uniform` in [0, 1). Spoils the logits.
// `allowed` is empty, or has a 0 for each token that is ruled out before the draw is narrowed.
int32_t SampleToken(std::span<double> logits, const Sampling& sampling, double uniform,
                    std::span<const int32_t> history = {}, std::span<const uint8_t> allowed = {});

// log softmax(logits)[token], among the allowed tokens. Spoils the logits.
double LogProbability(std::span<double> logits, int32_t token, std::span<const uint8_t> allowed);

}  // namespace lapidary
