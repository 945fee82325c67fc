#include "evals/tasks/classifier.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "backprop/objectives/classification.h"
#include "util/random.h"

namespace lapidary::testing {
namespace {

TEST(CalibrationTest, UndoesAnyScaleOfTrueLogits) {
  for (const ClassifierKind kind : {ClassifierKind::kOneLabel, ClassifierKind::kSeveralLabels}) {
    for (const double scale : {0.3, 4.0}) {
      const Random random(1);
      std::vector<double> logits;
      std::vector<std::vector<float>> answers(4000);
      uint64_t draw = 0;
      for (std::vector<float>& answer : answers) {
        const std::vector<double> truth = {2 * random.Normal(draw++), 2 * random.Normal(draw++)};
        const std::vector<double> chances = Estimates(kind, truth);
        const Random coins = random.Fork(draw);
        if (coins.Uniform(0) < chances[0]) answer.push_back(0);
        if (kind == ClassifierKind::kOneLabel ? answer.empty() : coins.Uniform(1) < chances[1])
          answer.push_back(1);
        for (const double logit : truth) logits.push_back(scale * logit);
      }
      EXPECT_NEAR(scale * FitCalibration({.kind = kind, .labels = {"a", "b"}}, logits, answers), 1,
                  0.08);
    }
  }
}

TEST(CalibrationTest, AFewRightAnswersDoNotMakeItCertain) {
  const ClassifierConfig classifier = {.labels = {"a", "b"}};
  const std::vector<double> logits = {1, 0, 0, 1, 1, 0};
  const std::vector<std::vector<float>> answers = {{0}, {1}, {0}};
  const std::vector<double> scaled = {FitCalibration(classifier, logits, answers), 0};
  EXPECT_THAT(Decide(classifier, scaled).confidence,
              ::testing::Optional(::testing::DoubleNear(0.875, 1e-3)));
}

TEST(DecisionTest, SeveralLabelsAreThoseLikelierThanNot) {
  const double three = std::log(3.0);
  const Classification result =
      Decide({.kind = ClassifierKind::kSeveralLabels, .labels = {"a", "b", "c"}},
             std::vector{three, -three, 50.0});
  EXPECT_THAT(result.labels, ::testing::ElementsAre("a", "c"));
  EXPECT_THAT(result.confidence, ::testing::Optional(::testing::DoubleNear(0.75 * 0.75, 1e-12)));
}

}  // namespace
}  // namespace lapidary::testing
