#include "evals/generation/comparison.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "evals/decoder.h"
#include "evals/generation/sampling.h"

namespace lapidary {
namespace {

double LogSumExp(std::span<const float> logits) {
  const double highest = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - highest);
  return highest + std::log(total);
}

}  // namespace

std::vector<Probe> SampleProbes(Context& context, const Model& model,
                                std::span<const std::vector<int32_t>> prompts, int64_t scored,
                                int64_t capacity, const Random& random) {
  constexpr double kTemperature = 0.8;
  std::vector<Probe> probes;
  while (scored > 0) {
    const Arena::Scope scope(context.arena());
    Decoder decoder(context, model, {.length = capacity});
    CachedSequence sequence;
    Probe probe = {.tokens = prompts[probes.size() % prompts.size()]};
    std::vector<double> logits = decoder.Logits(sequence, probe.tokens);
    while (true) {
      ++probe.scored;
      const int32_t token =
          SampleToken(logits, {.temperature = kTemperature}, random.Uniform(--scored));
      if (scored == 0 || probe.scored == Probe::kMaxScored ||
          std::ssize(probe.tokens) == capacity ||
          std::ranges::count(model.config().eos_ids, token) > 0) {
        break;
      }
      probe.tokens.push_back(token);
      logits = decoder.Logits(sequence, {&token, 1});
    }
    probes.push_back(probe);
  }
  return probes;
}

Predictions Predict(Context& context, const Model& model, std::span<const Probe> probes) {
  const int64_t vocab_size = model.config().vocab_size;
  Predictions predictions;
  for (const auto& [tokens, scored] : probes) {
    const Arena::Scope scope(context.arena());
    const Matrix hidden = model.Forward(context, Batch::Unscored(tokens), Keep::kNothing).hidden();
    const std::vector<double> logits =
        model.head().Logits(context, hidden.Rows(hidden.rows - scored, scored));
    for (auto row = logits.begin(); row != logits.end(); row += vocab_size) {
      predictions.emplace_back(row, row + vocab_size);
    }
  }
  return predictions;
}

Divergence Compare(const Predictions& expected, const Predictions& actual) {
  double nats = 0;
  double agreeing = 0;
  for (size_t place = 0; place < expected.size(); ++place) {
    const std::vector<float>& p = expected[place];
    const std::vector<float>& q = actual[place];
    const double p_total = LogSumExp(p);
    const double q_total = LogSumExp(q);
    for (size_t id = 0; id < p.size(); ++id) {
      const double log_p = p[id] - p_total;
      nats += std::exp(log_p) * (log_p - (q[id] - q_total));
    }
    const auto top = [](const auto& row) { return std::ranges::max_element(row) - row.begin(); };
    agreeing += top(p) == top(q) ? 1 : 0;
  }
  const auto places = static_cast<double>(expected.size());
  return {.tokens = std::ssize(expected),
          .kl = std::max(nats / places, 0.0),
          .top_agreement = agreeing / places};
}

double LogitError(const Predictions& expected, const Predictions& actual) {
  double error = 0;
  double size = std::numeric_limits<double>::min();
  for (size_t place = 0; place < expected.size(); ++place) {
    for (size_t id = 0; id < expected[place].size(); ++id) {
      const double logit = expected[place][id];
      error += (actual[place][id] - logit) * (actual[place][id] - logit);
      size += logit * logit;
    }
  }
  return std::isfinite(error) ? std::sqrt(error / size) : std::numeric_limits<double>::quiet_NaN();
}

}  // namespace lapidary
