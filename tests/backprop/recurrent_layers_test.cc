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
