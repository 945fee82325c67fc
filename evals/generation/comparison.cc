#include "evals/generation/comparison.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "backprop/batch/packing.h"
#include "evals/decoder.h"
#include "evals/generation/sampling.h"
#include "util/integer.h"

namespace lapidary {
namespace {

// With w = exp(p - max p) and v = exp(q - max q),
//   KL = sum(w * (log w - log v)) / sum(w) + log(sum(v) / sum(w)).
Divergence CompareOnePlace(std::span<const float> p, std::span<const float> q) {
  if (std::ranges::equal(p, q)) return {.tokens = 1, .top_agreement = 1};
  const auto p_top = std::ranges::max_element(p);
  const auto q_top = std::ranges::max_element(q);
  double w_total = 0;
  double v_total = 0;
  double weighted = 0;
  for (size_t id = 0; id < p.size(); ++id) {
    const double log_w = double{p[id]} - *p_top;
    const double log_v = double{q[id]} - *q_top;
    const double w = std::exp(log_w);
    w_total += w;
    v_total += std::exp(log_v);
    weighted += w * (log_w - log_v);
  }
  return {.tokens = 1,
          .kl = weighted / w_total + std::log(v_total / w_total),
          .top_agreement = p_top - p.begin() == q_top - q.begin() ? 1.0 : 0.0};
}

// A few probes share each pass over the weights, and the opening of their chat template.
Packing PackingOfProbes(int64_t longest) {
  return {.max_tokens = std::max<int64_t>(longest, 256), .share_prefix = true};
}

void AddPredictions(Context& context, const Model& model, const Batch& batch,
                    Predictions& predictions) {
  constexpr int64_t kRowsAtOnce = 64;  // Each may have a megabyte of logits.
  const Arena::Scope scope(context.arena());
  const Matrix hidden = model.Forward(context, batch, Keep::kNothing).hidden();
  const auto add = [&](int64_t /*row*/, std::span<const double> logits) {
    if (!context.planning()) predictions.emplace_back(logits.begin(), logits.end());
  };
  if (const ClassifierConfig& classifier = model.config().classifier; classifier.present()) {
    const std::vector<double> logits = model.classifier().Forward(context, hidden);
    const size_t labels = classifier.labels.size();
    for (int64_t row = 0; row < hidden.rows; ++row)
      add(row, std::span(logits).subspan(row * labels, labels));
    return;
  }
  for (int64_t row = 0; row < hidden.rows; row += kRowsAtOnce) {
    model.head().ForEachRowOfLogits(
        context, hidden.Rows(row, std::min(kRowsAtOnce, hidden.rows - row)), add);
    if (context.planning()) return;  // The rest need no more.
  }
}

}  // namespace

CacheShape SamplingShape(int64_t scored, int64_t capacity) {
  return {.sequences = DivideRoundingUp(scored, Probe::kMaxScored), .length = capacity};
}

std::vector<Probe> SampleProbes(Context& context, const Model& model,
                                std::span<const std::vector<int32_t>> prompts, int64_t scored,
                                int64_t capacity, const Random& random) {
  constexpr double kTemperature = 0.8;
  const ModelConfig& config = model.config();
  const Arena::Scope scope(context.arena());
  Decoder decoder(context, model, SamplingShape(scored, capacity));
  // Each lane makes probes, one after another, of its equal share of the tokens.
  struct Lane {
    Probe probe;
    CachedSequence sequence;
  };
  std::vector<Lane> lanes(decoder.shape().sequences);
  std::vector<Probe> probes;
  size_t started = 0;
  while (scored > 0) {
    const std::span<Lane> stepped = std::span(lanes).first(std::min(std::ssize(lanes), scored));
    std::vector<Feed> feeds;
    for (auto& [probe, sequence] : stepped) {
      if (probe.scored == 0) probe.tokens = prompts[started++ % prompts.size()];
      feeds.push_back(
          {.sequence = &sequence, .tokens = std::span(probe.tokens).subspan(sequence.length())});
    }
    std::vector<double> logits = decoder.Logits(feeds);
    for (size_t row = 0; row < stepped.size(); ++row) {
      Probe& probe = stepped[row].probe;
      ++probe.scored;
      const int32_t token =
          SampleToken(std::span(logits).subspan(row * config.vocab_size, config.vocab_size),
                      {.temperature = kTemperature}, random.Uniform(--scored));
      const bool has_another_turn = scored >= std::ssize(lanes);
      if (has_another_turn && std::ssize(probe.tokens) < capacity &&
          std::ranges::count(config.eos_ids, token) == 0) {
        probe.tokens.push_back(token);
      } else {
        probes.push_back(std::exchange(stepped[row], {}).probe);
      }
    }
  }
  return probes;
}

Predictions Predict(Context& context, const Model& model, std::span<const Probe> probes) {
  int64_t longest = 0;
  for (const Probe& probe : probes) longest = std::max(longest, std::ssize(probe.tokens));
  const auto example_at = [&](int64_t index) {
    const auto& [tokens, scored] = probes[index];
    Example example = {.input_ids = tokens};
    example.input_ids.push_back(0);  // Any successor will do, since no loss is computed.
    example.labels.assign(example.input_ids.size() - scored, kUnscored);
    example.labels.resize(example.input_ids.size(), 0);
    return example;
  };
  Predictions predictions;
  PackingOfProbes(longest).Pack(std::ssize(probes), example_at, [&](const Batch& batch) {
    AddPredictions(context, model, batch, predictions);
  });
  return predictions;
}

void PlanPredictions(Context& context, const Model& model, int64_t longest) {
  Predictions none;
  AddPredictions(context, model, PackingOfProbes(longest).Largest(), none);
}

Divergence Compare(const Predictions& expected, const Predictions& actual, ThreadPool& pool) {
  std::vector<Divergence> places(expected.size());
  pool.ParallelFor(std::ssize(places), [&](int64_t place, int /*worker*/) {
    places[place] = CompareOnePlace(expected[place], actual[place]);
  });
  double nats = 0;
  double agreeing = 0;
  for (const Divergence& place : places) {
    nats += place.kl;
    agreeing += place.top_agreement;
  }
  const auto count = static_cast<double>(places.size());
  return {.tokens = std::ssize(places),
          .kl = std::max(nats / count, 0.0),
          .top_agreement = agreeing / count};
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
