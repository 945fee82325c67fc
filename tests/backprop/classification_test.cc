#include "backprop/objectives/classification.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "backprop/formats/hf_config.h"
#include "backprop/gradient_check.h"
#include "backprop/presets.h"
#include "ops/cpu/backend.h"
#include "ops/reference/backend.h"
#include "tests/support/files.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"

namespace lapidary::testing {
namespace {

class ClassificationTest : public ::testing::TestWithParam<ClassifierKind> {
 protected:
  static ModelConfig WithHead(ModelConfig config) {
    config.classifier = {.kind = GetParam(), .labels = {"red", "green", "blue"}};
    if (GetParam() == ClassifierKind::kNumber) config.classifier.labels.resize(1);
    return config;
  }
};
INSTANTIATE_TEST_SUITE_P(Kinds, ClassificationTest,
                         ::testing::Values(ClassifierKind::kOneLabel,
                                           ClassifierKind::kSeveralLabels, ClassifierKind::kNumber),
                         [](const auto& test) { return std::string(Name(test.param)); });

TEST_P(ClassificationTest, GradientsAgreeWithFiniteDifferencesAndOnTheCpu) {
  const ModelConfig config = WithHead(AwkwardConfig());
  const ModelConfig miniature = WithHead(Miniature(LoadArchitecture("nano")));
  ThreadPool pool(1);
  for (const LoraConfig& lora : {LoraConfig(), Miniature(LoraConfig{.rank = 3})}) {
    const std::vector<TensorError> errors = CheckAgainstFiniteDifferences(
        config, *MakeReferenceBackend(), 1, lora, 0, ClassificationLoss());
    EXPECT_EQ(errors.back().name, "score");
    EXPECT_TRUE(AllWithin(errors, kFiniteDifferenceTolerance));
    for (const DType dtype : {DType::kF32, DType::kBF16}) {
      EXPECT_TRUE(AllWithin(CheckAgainstReference(miniature, *MakeCpuBackend(pool), dtype, 1, lora,
                                                  0, {}, ClassificationLoss()),
                            DeviceTolerance(dtype)));
    }
  }
}

TEST_P(ClassificationTest, EveryFamilysConfigComesBackWithItsLabels) {
  for (const char* family : {"gemma1", "gemma2", "gemma3", "gemma4", "llama", "qwen2", "qwen3",
                             "qwen3.5", "lfm2", "smollm3"}) {
    const ModelConfig config = WithHead(ReadHfConfig(SourcePath("tests/fixtures") / family));
    const TemporaryFolder folder;
    WriteHfConfig(config, DType::kF32, folder.path());
    EXPECT_TRUE(ReadHfConfig(folder.path()) == config) << family;
    EXPECT_THAT(ReadFile(folder / kConfigFile), ::testing::HasSubstr("ForSequenceClassification"));
  }
}

TEST(AnswerLossTest, IsThatOfTransformers) {
  const auto loss = [](ClassifierKind kind, const std::vector<float>& answer,
                       std::vector<double> logits) {
    return DifferentiateAnswer(kind, answer, logits);
  };
  const double three = std::log(3.0);
  EXPECT_NEAR(loss(ClassifierKind::kOneLabel, {1}, {0, three}), -std::log(0.75), 1e-15);
  EXPECT_NEAR(loss(ClassifierKind::kSeveralLabels, {1}, {0, three}),
              -(std::log(0.5) + std::log(0.75)) / 2, 1e-15);
  EXPECT_EQ(loss(ClassifierKind::kNumber, {2}, {5}), 9);
  EXPECT_EQ(loss(ClassifierKind::kOneLabel, {0}, {-1000, 1000}), 2000);
  EXPECT_EQ(loss(ClassifierKind::kSeveralLabels, {0}, {-1000, 1000}), 1000);
  EXPECT_THAT([&] { loss(ClassifierKind::kOneLabel, {2}, {0, 0}); }, FailsWith("label 2"));
}

}  // namespace
}  // namespace lapidary::testing
