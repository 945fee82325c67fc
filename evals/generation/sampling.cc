#include "evals/generation/sampling.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <tuple>

#include "util/error.h"

namespace lapidary {
namespace {

constexpr double kLowest = std::numeric_limits<double>::lowest();
constexpr double kNegligible = -50;  // A million such weights vanish beside the best's 1.

struct Candidate {
  double weight;
  int32_t id;
};

bool IsLikelier(const Candidate& first, const Candidate& second) {
  return std::tie(second.weight, first.id) < std::tie(first.weight, second.id);
}

double TotalOf(const std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

void Penalize(std::span<double> logits, double penalty, std::span<const int32_t> history) {
  std::vector<bool> done(logits.size());
  for (const int32_t id : history) {
    if (!done[id]) logits[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
    done[id] = true;
  }
}

// Nearly all tokens are allowed inside a string, and nearly none outside, so it goes by groups.
void RuleOut(std::span<double> logits, std::span<const uint8_t> allowed) {
  constexpr uint64_t kAllAllowed = 0x0101'0101'0101'0101;
  const auto one_by_one = [&](size_t first, size_t end) {
    for (size_t id = first; id < end; ++id) logits[id] = allowed[id] != 0 ? logits[id] : kLowest;
  };
  size_t first = 0;
  for (uint64_t group = 0; first + sizeof group <= allowed.size(); first += sizeof group) {
    std::memcpy(&group, &allowed[first], sizeof group);
    if (group == 0) {
      std::fill_n(&logits[first], sizeof group, kLowest);
    } else if (group != kAllAllowed) {
      one_by_one(first, first + sizeof group);
    }
  }
  one_by_one(first, allowed.size());
}

// The first of the largest. Every token of a batch waits for this pass over the vocabulary, so it
// has one branch, which is seldom taken.
std::span<double>::iterator FindBest(std::span<double> logits) {
  auto best = logits.begin();
  double largest = kLowest;
  for (auto logit = logits.begin(); logit != logits.end(); ++logit) {
    if (*logit <= largest && *logit >= kLowest) [[likely]]
      continue;
    Require(std::isfinite(*logit),
            "the model's output is not finite: its weights are damaged or its training diverged");
    best = logit;
    largest = *logit;
  }
  return best;
}

void KeepNucleus(std::vector<Candidate>& candidates, double top_p) {
  const double total = TotalOf(candidates);
  // Those below this have under 1 - top_p between them, so they need no sorting.
  const double least = std::min(1.0, (1 - top_p) * total / static_cast<double>(candidates.size()));
  std::erase_if(candidates, [&](const Candidate& candidate) { return candidate.weight < least; });
  std::ranges::sort(candidates, IsLikelier);
  size_t kept = 1;
  for (double sum = candidates[0].weight; kept < candidates.size() && sum < top_p * total; ++kept)
    sum += candidates[kept].weight;
  candidates.resize(kept);
}

}  // namespace

int32_t SampleToken(std::span<double> logits, const Sampling& sampling, double uniform,
                    std::span<const int32_t> history, std::span<const uint8_t> allowed) {
  if (sampling.repetition_penalty != 1) Penalize(logits, sampling.repetition_penalty, history);
  for (const int32_t id : sampling.suppressed_ids) {
    // A constraint has left these out already, unless it needs one to end a reply or a call.
    if (id >= 0 && id < std::ssize(logits) && allowed.empty()) logits[id] = kLowest;
  }
  RuleOut(logits, allowed);
  const auto best = FindBest(logits);
  if (sampling.temperature == 0) return static_cast<int32_t>(best - logits.begin());

  std::vector<Candidate> candidates;
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    const double exponent = (logits[id] - *best) / sampling.temperature;
    if (exponent > kNegligible) candidates.push_back({.weight = exponent, .id = id});
  }
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + sampling.top_k, IsLikelier);
    candidates.resize(sampling.top_k);
  }
  for (Candidate& candidate : candidates) candidate.weight = std::exp(candidate.weight);
  if (sampling.top_p < 1) KeepNucleus(candidates, sampling.top_p);
  std::erase_if(candidates,
                [&](const Candidate& candidate) { return candidate.weight < sampling.min_p; });

  double left = uniform * TotalOf(candidates);
  for (const auto& [weight, id] : candidates) {
    left -= weight;
    if (left < 0) return id;
  }
  return candidates.back().id;
}

double LogProbability(std::span<double> logits, int32_t token, std::span<const uint8_t> allowed) {
  RuleOut(logits, allowed);
  const double best = *FindBest(logits);
  double total = 0;
  for (const double logit : logits) {
    if (logit - best > kNegligible) total += std::exp(logit - best);
  }
  return logits[token] - best - std::log(total);
}

}  // namespace lapidary
