#include <gmock/gmock.h>

#include "backprop/batch/packing.h"
#include "backprop/model.h"
#include "backprop/presets.h"
#include "backprop/weights/initialize.h"
#include "ops/reference/backend.h"
#include "tests/support/devices.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/wrapped_backend.h"

namespace lapidary::testing {
namespace {

ModelConfig WithBiases() {
  ModelConfig config = AwkwardConfig();
  config.qkv_bias = config.output_bias = config.feed_forward_bias = true;
  return config;
}

// The fused layers are adapted in part, and one layer in a single block.
LoraConfig AwkwardLora(double dropout = 0) {
  return {.rank = 3,
          .alpha = 2,
          .dropout = dropout,
          .targets = {"query", "value", "output", "up", "layers.1.feed_forward.down"}};
}

Batch SomeBatch() { return RandomBatch(37, std::array<int64_t, 2>{9, 4}, Random(1)); }

TEST(LoraTest, AdaptersAndBiasesAgreeWithFiniteDifferences) {
  const ModelConfig config = WithBiases();
  for (const LoraConfig& lora : {LoraConfig{}, AwkwardLora(), AwkwardLora(0.3)}) {
    const auto errors = CheckAgainstFiniteDifferences(config, *MakeReferenceBackend(), 1, lora);
    if (lora.present()) {
      EXPECT_EQ(errors.size(), 2 * (4 * config.layers.size() + 1));
    }
    for (const auto& [name, error] : errors) EXPECT_LE(error, kFiniteDifferenceTolerance) << name;
  }
}

TEST(LoraTest, ANewAdapterChangesNothing) {
  TestModel plain(MakeReferenceBackend(), DType::kF64, WithBiases());
  TestModel adapted(MakeReferenceBackend(), DType::kF64, WithBiases(), AwkwardLora(0.5));
  EXPECT_NE(adapted.Logits(SomeBatch()), plain.Logits(SomeBatch()));
  ThreadPool pool(1);
  InitializeParameters(adapted.context, WithBiases(), adapted.model.adapter_parameters(), Random(1),
                       pool);
  EXPECT_EQ(adapted.Logits(SomeBatch()), plain.Logits(SomeBatch()));
  EXPECT_THAT(adapted.Differentiate(SomeBatch()), ::testing::Contains(::testing::Ne(0)));
}

TEST(LoraTest, WithoutItsAdaptersAModelIsItsBase) {
  for (const char* generation : {"gemma2", "gemma3"}) {  // The first has a head of its own.
    const ModelConfig config = AwkwardConfig(generation);
    TestModel plain(MakeReferenceBackend(), DType::kF64, config);
    TestModel adapted(MakeReferenceBackend(), DType::kF64, config,
                      WithSomeRows({.rank = 2, .alpha = 3}, config));
    const auto losses = [](Context& context, const Model& model) {
      return context.Download<double>(
          model.Losses(context, model.Forward(context, SomeBatch(), Keep::kNothing)));
    };
    const std::vector<double> expected = losses(plain.context, plain.model);
    EXPECT_EQ(losses(adapted.context, adapted.model.WithoutAdapters()), expected);
    EXPECT_NE(losses(adapted.context, adapted.model), expected);
    EXPECT_THAT([&] { plain.model.WithoutAdapters(); }, FailsWith("no base"));
  }
}

TEST(LoraTest, MergingKeepsTheLogits) {
  TestModel test(MakeReferenceBackend(), DType::kF64, WithBiases(), AwkwardLora());
  const std::vector<double> expected = test.Logits(SomeBatch());
  MergeAdapters(test.context, test.model, AwkwardLora());
  for (const Parameter& adapter : test.model.adapter_parameters())
    test.context.Run(FillOp{.output = adapter.value});
  EXPECT_LE(RelativeError(test.Logits(SomeBatch()), expected), 1e-12);
}

TEST(LoraTest, DropoutFollowsTheKeyAndTheExampleButNotTheMicroBatch) {
  const auto gradient = [](const Packing& packing, Keep keep = Keep::kEverything) {
    TestModel test(MakeReferenceBackend(), DType::kF64, AwkwardConfig(), AwkwardLora(0.3));
    std::vector<double> gradients;
    packing.Pack(
        3, [](int64_t /*index*/) { return RandomExample(6, 37, 0); },
        [&](const Batch& batch) { gradients = test.Differentiate(batch, keep); });
    return gradients;
  };
  const std::vector<double> expected = gradient({.max_tokens = 18, .dropout_key = 1});
  EXPECT_LE(RelativeError(gradient({.max_tokens = 6, .dropout_key = 1}), expected), 1e-12);
  EXPECT_EQ(gradient({.max_tokens = 18, .dropout_key = 1}, Keep::kBlockInputs), expected);
  EXPECT_GE(RelativeError(gradient({.max_tokens = 18, .dropout_key = 2}), expected), 0.1);
  EXPECT_GE(RelativeError(gradient({.max_tokens = 18}), expected), 0.1);
}

class DeviceLoraTest : public ::testing::TestWithParam<TestDevice> {};
INSTANTIATE_TEST_SUITE_P(Devices, DeviceLoraTest, ::testing::ValuesIn(TestDevices()),
                         TestDeviceName);

TEST_P(DeviceLoraTest, AdaptersAndBiasesAgreeWithTheReference) {
  ThreadPool pool(2);
  const std::unique_ptr<Backend> device = GetParam().make(pool);
  ModelConfig config = Miniature(LoadArchitecture("nano"));
  config.qkv_bias = config.output_bias = config.feed_forward_bias = true;
  for (const LoraConfig& lora : {LoraConfig{}, AwkwardLora(0.3)}) {
    for (const auto& [name, error] :
         CheckAgainstReference(config, *device, GetParam().dtype, 1, lora)) {
      EXPECT_LE(error, DeviceTolerance(GetParam().dtype)) << name;
    }
  }
}

TEST_P(DeviceLoraTest, AFrozenHeadInManySlicesAgreesWithTheReference) {
  ThreadPool pool(2);
  WrappedBackend device(GetParam().make(pool));
  device.traits.head_slice_entries = 7;
  ModelConfig config = Miniature(LoadArchitecture("nano"));
  config.final_softcap = 2;
  for (const auto& [name, error] :
       CheckAgainstReference(config, device, GetParam().dtype, 1, AwkwardLora())) {
    EXPECT_LE(error, DeviceTolerance(GetParam().dtype)) << name;
  }
}

TEST_P(DeviceLoraTest, GradientsOverACompressedBaseEqualThoseOverItsDecodedWeights) {
  ThreadPool pool(2);
  const DType dtype = GetParam().dtype;
  ModelConfig config = WithBiases();  // Its feed-forward's last matrix has no whole blocks.
  config.width = 32;
  for (const DType blocks : {DType::kQ8_0, DType::kQ4_0, DType::kNF4}) {
    TestModel compressed(GetParam().make(pool), dtype, config, AwkwardLora(), blocks);
    TestModel decoded(GetParam().make(pool), dtype, config, AwkwardLora());
    ASSERT_EQ(compressed.model.parameters()[0].value.dtype, blocks);
    for (size_t index = 0; index < decoded.model.parameters().size(); ++index) {
      const Matrix& value = decoded.model.parameters()[index].value;
      const auto values =
          compressed.context.Download<double>(compressed.model.parameters()[index].value);
      decoded.context.Upload(ViewAs(values, value.rows, value.cols), value);
    }
    // Look-ups go to the wide residual stream without the rounding to bf16 that `decoded` has had.
    EXPECT_LE(
        RelativeError(compressed.Differentiate(SomeBatch()), decoded.Differentiate(SomeBatch())),
        dtype == DType::kF32 ? 2e-6 : DeviceTolerance(dtype))
        << Name(blocks);
  }
}

}  // namespace
}  // namespace lapidary::testing
