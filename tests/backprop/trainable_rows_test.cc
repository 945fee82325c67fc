#include "backprop/layers/trainable_rows.h"

#include <gmock/gmock.h>

#include "backprop/batch/packing.h"
#include "backprop/model.h"
#include "backprop/presets.h"
#include "ops/cpu/backend.h"
#include "ops/reference/backend.h"
#include "tests/support/devices.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/wrapped_backend.h"

namespace lapidary::testing {
namespace {

// Gemma 3's head is tied, and Gemma 2's is apart and capped.
constexpr std::array<const char*, 2> kBothHeads = {"gemma3", "gemma2"};

LoraConfig RowsFor(const ModelConfig& config) {
  return WithSomeRows({.rank = 2, .alpha = 3, .targets = {"value"}}, config);
}

Batch LongBatch() { return RandomBatch(37, std::array<int64_t, 2>{30, 4}, Random(1)); }

const Parameter& Named(const Model& model, const std::string& name) {
  return *std::ranges::find(model.parameters(), name, &Parameter::name);
}

TEST(TrainableRowsTest, AgreeWithFiniteDifferences) {
  for (const char* family : kBothHeads) {
    const ModelConfig config = AwkwardConfig(family);
    int tables = 0;
    for (const auto& [name, error] :
         CheckAgainstFiniteDifferences(config, *MakeReferenceBackend(), 1, RowsFor(config), 0.2)) {
      EXPECT_LE(error, kFiniteDifferenceTolerance) << family << ' ' << name;
      tables += name.ends_with(kRowsSuffix) ? 1 : 0;
    }
    EXPECT_EQ(tables, config.tied_head ? 1 : 2);
  }
}

TEST(TrainableRowsTest, MergingKeepsTheLogitsAndClearingGivesThoseOfTheBase) {
  for (const char* family : kBothHeads) {
    const ModelConfig config = AwkwardConfig(family);
    const LoraConfig lora = RowsFor(config);
    TestModel base(MakeReferenceBackend(), DType::kF64, config);
    TestModel cleared(MakeReferenceBackend(), DType::kF64, config, lora);
    const std::vector<double> adapted = cleared.Logits(LongBatch());
    ClearAdapters(cleared.context, cleared.model, lora);
    EXPECT_LE(RelativeError(cleared.Logits(LongBatch()), base.Logits(LongBatch())), 1e-12);

    TestModel merged(MakeReferenceBackend(), DType::kF64, config, lora);
    MergeAdapters(merged.context, merged.model, lora);
    for (const Parameter& parameter : base.model.parameters())
      base.context.Upload(Named(merged.model, parameter.name).value, parameter.value);
    EXPECT_LE(RelativeError(base.Logits(LongBatch()), adapted), 1e-12);
  }
}

TEST(TrainableRowsTest, ThePlanHoldsABatchOfNothingElse) {
  ThreadPool pool(1);
  const std::unique_ptr<Backend> backend = MakeCpuBackend(pool);
  const ModelConfig config = AwkwardConfig();
  const auto step = [&](Context& context, const Batch& batch) {
    const Model model(context, config, 200, Model::Mode::kTrainable, RowsFor(config));
    RandomizeParameters(context, config, model.parameters(), Random(1));
    DifferentiateTokens(context, model, batch, Keep::kBlockInputs);
  };
  const auto repeating = [](int32_t id) {
    const std::vector<int32_t> ids(201, id);
    Batch batch;
    batch.Append({.input_ids = ids, .labels = ids});
    return batch;
  };
  Context context(*backend, DType::kF32,
                  Context::Plan(*backend, DType::kF32,
                                [&](Context& planning) { step(planning, repeating(0)); }));
  EXPECT_NO_THROW(step(context, repeating(36)));
}

TEST(TrainableRowsTest, GradientsHaveTheSameBitsAtAnyThreadCount) {
  const auto gradients = [](int threads) {
    ThreadPool pool(threads);
    return TestModel(MakeCpuBackend(pool), DType::kBF16, AwkwardConfig(), RowsFor(AwkwardConfig()))
        .Differentiate(RandomBatch(37, std::array<int64_t, 2>{600, 300}, Random(1)));
  };
  EXPECT_EQ(gradients(1), gradients(3));
}

TEST(TrainableRowsTest, AreDistinctAndInsideTheVocabulary) {
  for (const std::vector<int32_t>& ids : {std::vector{3, 4, 3}, {37}, {-1}}) {
    EXPECT_THAT(
        [&] { Model::CountParameters(AwkwardConfig(), {.rank = 1, .embedding_rows = ids}); },
        FailsWith("trainable row"));
  }
}

class DeviceTrainableRowsTest : public ::testing::TestWithParam<TestDevice> {};
INSTANTIATE_TEST_SUITE_P(Devices, DeviceTrainableRowsTest, ::testing::ValuesIn(TestDevices()),
                         TestDeviceName);

TEST_P(DeviceTrainableRowsTest, AgreeWithTheReferenceOverAPlainAndACompressedBase) {
  ThreadPool pool(2);
  WrappedBackend device(GetParam().make(pool));
  device.traits.head_slice_entries = 32;
  ModelConfig config = Miniature(LoadArchitecture("nano"));
  config.layers.resize(1);
  config.width = 32;
  config.final_softcap = 2;
  for (const std::optional<DType> base_dtype : {std::optional<DType>(), {DType::kQ4_0}}) {
    config.tied_head = base_dtype.has_value();
    for (const auto& [name, error] : CheckAgainstReference(config, device, GetParam().dtype, 1,
                                                           RowsFor(config), 0, base_dtype)) {
      EXPECT_LE(error, DeviceTolerance(GetParam().dtype)) << name;
    }
  }
}

}  // namespace
}  // namespace lapidary::testing
