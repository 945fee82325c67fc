#include "backprop/objectives/policy_gradient.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lapidary {
namespace {

enum PolicyResult : uint8_t { kPolicyLoss, kTokens, kSurprise, kDrift, kPolicyResults };

}  // namespace

int64_t PolicyGradientLoss::tallies() const { return kPolicyResults - 1; }

WatchedFigures PolicyGradientLoss::Watch(std::span<const double> sums) const {
  if (sums[kTokens] == 0) return {};
  // The tokens were drawn from the model, so their mean surprise estimates its entropy.
  WatchedFigures figures = {{"entropy", sums[kSurprise] / sums[kTokens]}};
  if (settings_.beta > 0) figures["kl"] = sums[kDrift] / sums[kTokens];
  return figures;
}

Matrix PolicyGradientLoss::Prepare(Context& context, const Model& model, const Batch& batch) const {
  if (!settings_.holds_sampled_scores) return {};
  return TokenLosses(context, model, model.Forward(context, batch, Keep::kNothing), temperature());
}

void PolicyGradientLoss::Weigh(std::span<const Reply> group, std::span<double> results) const {
  const auto& [guidance, now, old, reference, weights] = group.front();
  const double beta = settings_.beta;
  for (size_t token = 0; token < now.size(); ++token) {
    const double ratio = std::exp(now[token] - old[token]);
    const double gap = beta > 0 ? reference[token] - now[token] : 0;
    const double drift = std::expm1(gap) - gap;
    weights[token] = ratio * (guidance.merit + beta * gap);
    results[kPolicyLoss] += ratio * (beta * drift - guidance.merit);
    results[kTokens] += 1;
    results[kSurprise] -= now[token];
    results[kDrift] += drift;
  }
}

std::vector<double> Advantages(std::span<const double> rewards) {
  std::vector<double> advantages(rewards.size());
  if (std::ranges::min(rewards) == std::ranges::max(rewards)) return advantages;
  const auto count = static_cast<double>(rewards.size());
  const double mean = std::accumulate(rewards.begin(), rewards.end(), 0.0) / count;
  double variance = 0;
  for (const double reward : rewards) variance += (reward - mean) * (reward - mean) / (count - 1);
  std::ranges::transform(rewards, advantages.begin(), [&](double reward) {
    return (reward - mean) / (std::sqrt(variance) + 1e-4);
  });
  return advantages;
}

}  // namespace lapidary
