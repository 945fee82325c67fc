// What Qwen3.5 and LFM2 add: mixers that carry a state from token to token.

#include <gmock/gmock.h>

#include "ops/reference/backend.h"
#include "tests/support/devices.h"
#include "tests/support/models.h"

namespace lapidary::testing {
namespace {

constexpr std::array kHybrids = {"qwen3.5", "lfm2"};

TEST(SlowRecurrentLayersTest, EveryParameterAgreesWithFiniteDifferences) {
  for (const char* family : kHybrids) {
    const ModelConfig config = Miniature(AwkwardConfig(family));
    for (const LoraConfig& lora : {LoraConfig(), {.rank = 2, .alpha = 1, .dropout = 0.2}}) {
      const std::vector<TensorError> errors =
          CheckAgainstFiniteDifferences(config, *MakeReferenceBackend(), 1, lora);
      ASSERT_GT(errors.size(), 16);
      for (const auto& [name, error] : errors) EXPECT_LE(error, kFiniteDifferenceTolerance) << name;
    }
  }
}

TEST(RecurrentLayersTest, PackedDocumentsGiveTheGradientsOfEachAlone) {
  for (const char* family : kHybrids) {
    TestModel packed(MakeReferenceBackend(), DType::kF64, AwkwardConfig(family));
    TestModel apart(MakeReferenceBackend(), DType::kF64, AwkwardConfig(family));
    Batch all;
    std::vector<double> expected;
    for (const int64_t length : {1, 2, 63, 64, 65, 130}) {
      all.Append(RandomExample(length, 37, length));
      Batch one;
      one.Append(RandomExample(length, 37, length));
      expected = apart.Differentiate(one);
    }
    EXPECT_LE(RelativeError(packed.Differentiate(all), expected), 1e-12) << family;
  }
}

// The long runs of unscored tokens in each half go no further than the last attention.
TEST(RecurrentLayersTest, TwoHalvesOfTheScoresAddUpToTheWholeWhereConvolutionsEndTheModel) {
  ModelConfig config = AwkwardConfig("lfm2");
  const LayerConfig convolution =
      *std::ranges::find(config.layers, Mixer::kConvolution, &LayerConfig::mixer);
  std::erase(config.layers, convolution);
  const auto make_batch = [](std::optional<int64_t> half) {
    Batch batch;
    batch.dropout_key = 1;
    batch.stream_dropout = 0.1;
    for (const int64_t length : {1, 25, 3, 60}) {
      Example example = RandomExample(length, 37, length);
      for (int64_t at = 0; at <= length; ++at) {
        if (at / 13 % 2 == half) example.labels[at] = kUnscored;
      }
      batch.Append(example);
    }
    return batch;
  };
  for (int convolutions = 1; convolutions <= 2; ++convolutions) {
    config.layers.push_back(convolution);
    const LoraConfig lora =
        convolutions == 1 ? LoraConfig() : LoraConfig{.rank = 2, .alpha = 1, .dropout = 0.2};
    TestModel whole(MakeReferenceBackend(), DType::kF64, config, lora);
    TestModel halves(MakeReferenceBackend(), DType::kF64, config, lora);
    halves.Differentiate(make_batch(0), Keep::kBlockInputs);
    EXPECT_LE(
        RelativeError(halves.Differentiate(make_batch(1)), whole.Differentiate(make_batch({}))),
        1e-12);

    const Batch half = make_batch(0);
    EXPECT_LT(halves.model.Forward(halves.context, half, Keep::kNothing)
                  .layers[1]
                  .inputs.stream.residual.rows,
              half.size() * 3 / 4);
  }
}

class DeviceRecurrentLayersTest : public ::testing::TestWithParam<TestDevice> {};
INSTANTIATE_TEST_SUITE_P(Devices, DeviceRecurrentLayersTest, ::testing::ValuesIn(TestDevices()),
                         TestDeviceName);

TEST_P(DeviceRecurrentLayersTest, GradientsAgreeWithTheReference) {
  ThreadPool pool(2);
  const DType dtype = GetParam().dtype;
  for (const char* family : kHybrids) {
    for (const auto& [name, error] : CheckAgainstReference(Miniature(AwkwardConfig(family)),
                                                           *GetParam().make(pool), dtype, 0)) {
      EXPECT_LE(error, DeviceTolerance(dtype)) << name;
    }
  }
}

}  // namespace
}  // namespace lapidary::testing
