#include "backprop/objectives/reply_loss.h"

#include <cstring>
#include <numeric>
#include <utility>

#include "util/error.h"

namespace lapidary {
namespace {

// A head and its input whose logits are the model's divided by a temperature T. That divides the
// hidden rows and the cap alike: cap tanh(x / cap) / T = (cap / T) tanh((x / T) / (cap / T)).
struct TemperedHead {
  TemperedHead(Context& context, const Model& model, const ForwardPass& pass, double temperature)
      : head(model.head()), hidden(pass.hidden()) {
    if (temperature == 1) return;
    head.softcap /= temperature;
    hidden = context.AllocateLike(hidden);
    context.Run(ConvertOp{.input = pass.hidden(), .output = hidden, .scale = 1 / temperature});
  }

  Head head;
  Matrix hidden;
};

std::vector<double> DownloadNegated(Context& context, const Matrix& losses) {
  std::vector<double> values = context.Download<double>(losses);
  for (double& value : values) value = -value;
  return values;
}

std::vector<double> FrozenLogProbabilities(const Guidance& guidance) {
  std::vector<double> values(guidance.frozen_rows.size() / sizeof(float));
  for (size_t token = 0; token < values.size(); ++token) {
    float loss = 0;
    std::memcpy(&loss, &guidance.frozen_rows[token * sizeof loss], sizeof loss);
    values[token] = -loss;
  }
  return values;
}

}  // namespace

Matrix TokenLosses(Context& context, const Model& model, const ForwardPass& pass,
                   double temperature) {
  const Matrix losses = context.Allocate(context.wide(), 1, pass.batch.targets.cols);
  const Arena::Scope scope(context.arena());
  const auto [head, hidden] = TemperedHead(context, model, pass, temperature);
  head.Forward(context, pass.batch, hidden, losses);
  return losses;
}

double FrozenLogProbability(const Guidance& guidance) {
  const std::vector<double> values = FrozenLogProbabilities(guidance);
  return std::accumulate(values.begin(), values.end(), 0.0);
}

void ReplyLoss::WeighAll(Context& context, const Batch& batch, const Matrix& token_losses,
                         const Matrix& old_token_losses, const Matrix& losses,
                         const Matrix& weights) const {
  if (context.planning()) return;
  const std::vector<double> now = DownloadNegated(context, token_losses);
  const std::vector<double> old =
      old_token_losses.present() ? DownloadNegated(context, old_token_losses) : now;
  std::vector<double> token_weights(now.size());
  std::vector<double> table(losses.size());
  for (int64_t column = 0; column < losses.cols; ++column) {
    std::vector<Reply> group;
    for (int64_t index = column * group_size(); index < (column + 1) * group_size(); ++index) {
      const size_t first = batch.target_offsets[index];
      const size_t count = batch.target_offsets[index + 1] - first;
      group.push_back({.guidance = batch.guidance[index],
                       .log_probabilities = std::span(now).subspan(first, count),
                       .old_log_probabilities = std::span(old).subspan(first, count),
                       .reference_log_probabilities = FrozenLogProbabilities(batch.guidance[index]),
                       .weights = std::span(token_weights).subspan(first, count)});
      Require(count > 0, "a reply needs at least one scored token");
      Require(frozen_row().cols == 0 || group.back().reference_log_probabilities.size() == count,
              "a reply needs the reference's loss for each of its scored tokens");
    }
    std::vector<double> results(losses.rows);
    Weigh(group, results);
    for (int64_t row = 0; row < losses.rows; ++row)
      table[row * losses.cols + column] = results[row];
  }
  context.Upload(ViewAs(table, losses.rows, losses.cols), losses);
  if (weights.present()) context.Upload(ViewAs(token_weights, 1, weights.cols), weights);
}

void ReplyLoss::Score(Context& context, const ObjectivePass& pass, const Matrix& losses) const {
  WeighAll(context, pass.batch, TokenLosses(context, pass.model, pass.trunk, temperature_),
           pass.prepared, losses, {});
}

Matrix ReplyLoss::ScoreAndDifferentiate(Context& context, const ObjectivePass& pass,
                                        const Matrix& losses, double loss_scale) const {
  const Matrix token_losses = context.Allocate(context.wide(), 1, pass.trunk.batch.targets.cols);
  const Matrix weights = context.AllocateLike(token_losses);
  std::function<void()> weigh = [&] {
    WeighAll(context, pass.batch, token_losses, {}, losses, weights);
  };
  if (!WeightsDependOnScores()) {
    context.Run(FillOp{.output = token_losses});
    std::exchange(weigh, nullptr)();
  }
  const auto [head, hidden] = TemperedHead(context, pass.model, pass.trunk, temperature_);
  const Matrix d_hidden = head.ForwardAndBackward(context, pass.trunk.batch, hidden, token_losses,
                                                  loss_scale, weights, weigh);
  if (!weigh) WeighAll(context, pass.batch, token_losses, {}, losses, {});
  if (temperature_ != 1)
    context.Run(ConvertOp{.input = d_hidden, .output = d_hidden, .scale = 1 / temperature_});
  return d_hidden;
}

}  // namespace lapidary
