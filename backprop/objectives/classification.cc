#include "backprop/objectives/classification.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backprop/objectives/logistic.h"
#include "backprop/objectives/next_token.h"
#include "util/error.h"

namespace lapidary {
namespace {

double LogSumExp(std::span<const double> logits) {
  const double largest = std::ranges::max(logits);
  double sum = 0;
  for (const double logit : logits) sum += std::exp(logit - largest);
  return largest + std::log(sum);
}

// Writes the losses, and returns the gradient of their sum by the logits.
std::vector<double> ScoreAnswers(Context& context, const ObjectivePass& pass,
                                 const Matrix& losses) {
  std::vector<double> logits = pass.model.classifier().Forward(context, pass.trunk.hidden());
  if (context.planning()) return logits;
  const auto& [kind, labels] = pass.model.config().classifier;
  const std::vector<std::vector<float>>& answers = pass.batch.answers;
  Require(std::ssize(answers) == losses.cols, "a classifier needs an answer for each example");
  std::vector<double> values(answers.size());
  for (size_t row = 0; row < answers.size(); ++row) {
    values[row] = DifferentiateAnswer(
        kind, answers[row], std::span(logits).subspan(row * labels.size(), labels.size()));
  }
  context.Upload(ViewAs(values, 1, losses.cols), losses);
  return logits;
}

}  // namespace

std::vector<double> Estimates(ClassifierKind kind, std::span<const double> logits) {
  std::vector<double> estimates(logits.begin(), logits.end());
  if (kind == ClassifierKind::kNumber) return estimates;
  const double log_total = LogSumExp(logits);
  for (double& z : estimates)
    z = kind == ClassifierKind::kOneLabel ? std::exp(z - log_total) : Sigmoid(z);
  return estimates;
}

double DifferentiateAnswer(ClassifierKind kind, std::span<const float> answer,
                           std::span<double> logits) {
  Require(kind == ClassifierKind::kSeveralLabels || answer.size() == 1,
          "an example has {} answers, but this classifier takes one", answer.size());
  if (kind == ClassifierKind::kNumber) {
    const double error = logits[0] - answer[0];
    logits[0] = 2 * error;
    return error * error;
  }
  const bool is_one = kind == ClassifierKind::kOneLabel;
  std::vector<double> slopes = Estimates(kind, logits);
  double loss = is_one ? LogSumExp(logits) : 0;
  for (const double logit : logits) loss += is_one ? 0 : Softplus(logit);
  for (const float label : answer) {
    Require(label >= 0 && label < static_cast<float>(logits.size()),
            "label {} is outside the classifier's {}", label, logits.size());
    loss -= logits[static_cast<size_t>(label)];
    slopes[static_cast<size_t>(label)] -= 1;
  }
  const double share = is_one ? 1 : 1 / static_cast<double>(logits.size());
  std::ranges::transform(slopes, logits.begin(), [&](double slope) { return share * slope; });
  return share * loss;
}

void ClassificationLoss::Score(Context& context, const ObjectivePass& pass,
                               const Matrix& losses) const {
  ScoreAnswers(context, pass, losses);
}

Matrix ClassificationLoss::ScoreAndDifferentiate(Context& context, const ObjectivePass& pass,
                                                 const Matrix& losses, double loss_scale) const {
  std::vector<double> d_logits = ScoreAnswers(context, pass, losses);
  for (double& slope : d_logits) slope *= loss_scale;
  return pass.model.classifier().Backward(context, pass.trunk.hidden(), d_logits);
}

std::shared_ptr<const Objective> UsualObjective(const ModelConfig& config) {
  if (config.classifier.present()) return std::make_shared<ClassificationLoss>();
  return std::make_shared<NextTokenLoss>();
}

Example ExampleToClassify(std::span<const int32_t> tokens, std::vector<float> answer) {
  Example example = {.input_ids = {tokens.begin(), tokens.end()},
                     .labels = std::vector<int32_t>(tokens.size(), kUnscored),
                     .answer = std::move(answer)};
  // A successor, which is never fed, makes the last token a scored row.
  example.input_ids.push_back(0);
  example.labels.push_back(0);
  return example;
}

}  // namespace lapidary
