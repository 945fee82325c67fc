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

// The tokens whose exponent, (logit - best) / temperature, is above `least` and at most `most`.
// Their weights are those exponents.
std::vector<Candidate> Between(std::span<const double> logits, double best, double temperature,
                               double least, double most) {
  const double low = best + least * temperature;
  const double high = best + most * temperature;
  std::vector<Candidate> candidates;
  for (int32_t id = 0; id < std::ssize(logits); ++id) {
    if ((logits[id] > low || logits[id] == best) && logits[id] <= high)
      candidates.push_back({.weight = (logits[id] - best) / temperature, .id = id});
  }
  return candidates;
}

void Exponentiate(std::vector<Candidate>& candidates) {
  for (Candidate& candidate : candidates) candidate.weight = std::exp(candidate.weight);
}

int32_t Draw(const std::vector<Candidate>& candidates, double uniform) {
  double left = uniform * TotalOf(candidates);
  for (const auto& [weight, id] : candidates) {
    left -= weight;
    if (left < 0) return id;
  }
  return candidates.back().id;
}

// Most tokens are so unlikely that their weights come to less than a bound. They get the top of the
// range of `uniform`, and are weighed only if it falls there. What they do not fill of that part
// goes back to the likely tokens, so the draw is exact.
int32_t DrawFromAll(std::span<const double> logits, double best, double temperature,
                    double uniform) {
  constexpr double kBound = 1.0 / 16;
  const double cut = std::log(kBound / static_cast<double>(logits.size()));
  std::vector<Candidate> likely = Between(logits, best, temperature, cut, 0);
  Exponentiate(likely);
  const double head = TotalOf(likely);
  const double sure = likely.size() < logits.size() ? head / (head + kBound) : 1;
  if (uniform < sure) return Draw(likely, uniform / sure);

  std::vector<Candidate> unlikely = Between(logits, best, temperature, kNegligible, cut);
  Exponentiate(unlikely);
  const double share = head / (head + TotalOf(unlikely));
  return uniform < share ? Draw(likely, (uniform - sure) / (share - sure))
                         : Draw(unlikely, (uniform - share) / (1 - share));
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

  if (sampling.top_k == 0 && sampling.top_p >= 1 && sampling.min_p == 0)
    return DrawFromAll(logits, *best, sampling.temperature, uniform);

  std::vector<Candidate> candidates = Between(logits, *best, sampling.temperature, kNegligible, 0);
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(candidates)) {
    std::ranges::partial_sort(candidates, candidates.begin() + sampling.top_k, IsLikelier);
    candidates.resize(sampling.top_k);
  }
  Exponentiate(candidates);
  if (sampling.top_p < 1) KeepNucleus(candidates, sampling.top_p);
  std::erase_if(candidates,
                [&](const Candidate& candidate) { return candidate.weight < sampling.min_p; });

  return Draw(candidates, uniform);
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
