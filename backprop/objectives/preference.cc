#include "backprop/objectives/preference.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "backprop/objectives/logistic.h"
#include "util/error.h"

namespace lapidary {
namespace {

// The loss, and then the tallies. Each side has three: its replies, their rewards, and their S.
enum PreferenceResult : uint8_t {
  kPreferenceLoss = 0,
  kGroups = 1,
  kRightlyRanked = 2,
  kChosenSide = 3,
  kRejectedSide = kChosenSide + 3,
  kPreferenceResults = kRejectedSide + 3
};

struct ReplySums {
  explicit ReplySums(const ReplyLoss::Reply& reply)
      : tokens(static_cast<double>(reply.log_probabilities.size())),
        sum(Total(reply.log_probabilities)),
        mean(sum / tokens),
        gain(sum - Total(reply.reference_log_probabilities)) {}

  static double Total(std::span<const double> values) {
    return std::accumulate(values.begin(), values.end(), 0.0);
  }
  // 1 - e^m. A reply of which the model is certain would have infinite odds.
  double Doubt() const { return std::max(-std::expm1(mean), 1e-7); }
  double LogOdds() const { return mean - std::log(Doubt()); }

  double tokens;  // n
  double sum;     // S
  double mean;    // m
  double gain;    // D
};

// A group's loss, and -dLoss/dS for each of its replies.
struct Weighing {
  double loss;
  std::array<double, 2> weights;
};

Weighing WeighDpo(const ReplySums& chosen, const ReplySums& rejected, double beta) {
  const double lead = beta * (chosen.gain - rejected.gain);
  const double pull = beta * Sigmoid(-lead);
  return {.loss = Softplus(-lead), .weights = {pull, -pull}};
}

Weighing WeighSimpo(const ReplySums& chosen, const ReplySums& rejected, double beta,
                    double margin) {
  const double lead = beta * (chosen.mean - rejected.mean) - margin;
  const double pull = beta * Sigmoid(-lead);
  return {.loss = Softplus(-lead), .weights = {pull / chosen.tokens, -pull / rejected.tokens}};
}

Weighing WeighOrpo(const ReplySums& chosen, const ReplySums& rejected, double beta, double merit) {
  const double lead = chosen.LogOdds() - rejected.LogOdds();
  const double pull = beta * Sigmoid(-lead);
  return {.loss = beta * Softplus(-lead) - merit * chosen.sum,
          .weights = {merit + pull / (chosen.tokens * chosen.Doubt()),
                      -pull / (rejected.tokens * rejected.Doubt())}};
}

Weighing WeighKto(const ReplySums& reply, const Guidance& guidance, double beta) {
  const double lead = (guidance.merit > 0 ? beta : -beta) * (reply.gain - guidance.baseline);
  return {.loss = std::abs(guidance.merit) * Sigmoid(-lead),
          .weights = {guidance.merit * beta * Sigmoid(lead) * Sigmoid(-lead)}};
}

}  // namespace

PreferenceLoss::PreferenceLoss(ObjectiveKind kind, std::optional<double> beta,
                               std::optional<double> margin)
    : kind_(kind),
      beta_(beta.value_or(kind == ObjectiveKind::kSimpo ? 2.5 : 0.1)),
      margin_(margin.value_or(0.55 * beta_)) {
  Require(kind != ObjectiveKind::kSft && kind != ObjectiveKind::kGrpo, "{} takes no preferences",
          Name(kind));
  Require<UsageError>(beta_ > 0, "--beta must be above 0, or {} would learn no preference",
                      Name(kind));
}

void PreferenceLoss::Balance(std::span<Example> examples) const {
  if (kind_ != ObjectiveKind::kOrpo) return;
  int64_t tokens = 0;
  for (size_t chosen = 0; chosen < examples.size(); chosen += 2)
    tokens += CountScored(examples[chosen]);
  for (size_t chosen = 0; chosen < examples.size(); chosen += 2)
    examples[chosen].guidance.merit = Normalizer(examples) / static_cast<double>(tokens);
}

int64_t PreferenceLoss::tallies() const { return kPreferenceResults - 1; }

void PreferenceLoss::Weigh(std::span<const Reply> group, std::span<double> results) const {
  const ReplySums first(group.front());
  const ReplySums last(group.back());
  const Guidance& guidance = group.front().guidance;
  const Weighing weighing = [&] {
    if (kind_ == ObjectiveKind::kDpo) return WeighDpo(first, last, beta_);
    if (kind_ == ObjectiveKind::kSimpo) return WeighSimpo(first, last, beta_, margin_);
    if (kind_ == ObjectiveKind::kOrpo) return WeighOrpo(first, last, beta_, guidance.merit);
    return WeighKto(first, guidance, beta_);
  }();

  double lead = 0;  // The chosen reply's reward, less the rejected one's.
  for (size_t index = 0; index < group.size(); ++index) {
    std::ranges::fill(group[index].weights, weighing.weights[index]);
    const ReplySums& scores = index == 0 ? first : last;
    const bool is_chosen = group.size() == 1 ? guidance.merit > 0 : index == 0;
    const double reward = beta_ * (has_reference() ? scores.gain : scores.mean);
    const std::span<double> side = results.subspan(is_chosen ? kChosenSide : kRejectedSide);
    side[0] = 1;
    side[1] = reward;
    side[2] = scores.sum;
    lead += is_chosen ? reward : -reward;
  }
  results[kPreferenceLoss] = weighing.loss;
  results[kGroups] = 1;
  results[kRightlyRanked] = lead > 0 ? 1 : 0;
}

WatchedFigures PreferenceLoss::Watch(std::span<const double> sums) const {
  WatchedFigures figures = {{"reward_accuracy", sums[kRightlyRanked] / sums[kGroups]}};
  for (const auto& [name, first] :
       {std::pair("chosen", kChosenSide), {"rejected", kRejectedSide}}) {
    if (sums[first] == 0) continue;
    figures[Format("reward_{}", name)] = sums[first + 1] / sums[first];
    figures[Format("log_probability_{}", name)] = sums[first + 2] / sums[first];
  }
  if (sums[kChosenSide] > 0 && sums[kRejectedSide] > 0)
    figures["reward_margin"] = figures["reward_chosen"] - figures["reward_rejected"];
  return figures;
}

}  // namespace lapidary
