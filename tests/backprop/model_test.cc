#include "backprop/model.h"

#include <gmock/gmock.h>

#include <cmath>

#include "backprop/batch/packing.h"
#include "backprop/presets.h"
#include "ops/cpu/backend.h"
#include "ops/reference/backend.h"
#include "tests/support/devices.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/wrapped_backend.h"

namespace lapidary::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

Batch AwkwardBatch(const ModelConfig& config) {
  return RandomBatch(config.vocab_size, std::array<int64_t, 3>{23, 1, 9}, Random(4));
}

TEST(ModelTest, TheHeadsChunksChangeNothing) {
  const ModelConfig config = AwkwardConfig();
  auto chunked = std::make_unique<WrappedBackend>(MakeReferenceBackend());
  chunked->traits.head_chunk_rows = 7;
  TestModel parts(std::move(chunked), DType::kF64, config);
  TestModel whole(MakeReferenceBackend(), DType::kF64, config);
  const Batch batch = AwkwardBatch(config);
  EXPECT_LE(RelativeError(parts.Differentiate(batch), whole.Differentiate(batch)), 1e-13);
  EXPECT_LE(RelativeError(parts.losses, whole.losses), 1e-13);
}

// As in a trained model, each token's probability lies on a few entries of a large vocabulary.
TEST(ModelTest, ASparseGradientOfTheHeadIsAsGoodAsADenseOne) {
  ModelConfig config = AwkwardConfig();
  config.vocab_size = 9000;
  config.final_softcap = 0;
  const Batch batch = RandomBatch(config.vocab_size, std::array<int64_t, 1>{60}, Random(2));
  ThreadPool pool(2);
  for (const LoraConfig& lora : {LoraConfig(), LoraConfig{.rank = 2, .alpha = 2}}) {
    const auto gradients = [&](bool drops) {
      auto backend = std::make_unique<WrappedBackend>(MakeCpuBackend(pool));
      const std::unique_ptr<Backend> cpu = MakeCpuBackend(pool);
      backend->around = [&](const AnyOp& op, const std::function<void()>& execute) {
        const auto* const product = std::get_if<MatmulOp>(&op);
        if (drops || product == nullptr) {
          execute();
          return;
        }
        MatmulOp dense = *product;
        dense.sparse_error = 0;
        const int64_t bytes = cpu->WorkspaceBytes(dense);
        cpu->Execute(dense, {cpu->Allocate(bytes).get(), static_cast<size_t>(bytes)});
      };
      TestModel subject(std::move(backend), DType::kInt16, config, lora);
      const Matrix table = subject.model.head().projection.weight.value;
      subject.context.Run(ConvertOp{.input = table, .output = table, .scale = 12});
      return subject.Differentiate(batch);
    };
    EXPECT_THAT(RelativeError(gradients(true), gradients(false)),
                ::testing::AllOf(::testing::Gt(1e-6), ::testing::Lt(0x1p-9)));
  }
}

TEST(ModelTest, GradientsLieInTheOrderThatBackwardFinishesThem) {
  ModelConfig config = AwkwardConfig();
  config.tied_head = false;
  auto backend = std::make_unique<WrappedBackend>(MakeReferenceBackend());
  WrappedBackend& hooks = *backend;
  TestModel test(std::move(backend), DType::kF64, config);
  std::vector<void*> written;
  hooks.around = [&](const AnyOp& op, const std::function<void()>& execute) {
    execute();
    const auto note = [&](const auto& typed) {
      for (const auto& operand : typed.Operands()) {
        const Matrix& matrix = typed.*operand.member;
        if (Overlap(matrix, test.model.gradients())) written.push_back(matrix.data);
      }
    };
    std::visit(note, op);
  };
  test.Differentiate(AwkwardBatch(config));
  EXPECT_EQ(written.size(), 3 + 9 * config.layers.size());  // The two QK norms are one operand.
  EXPECT_TRUE(std::ranges::is_sorted(written));
}

TEST(ModelTest, EachLayerHasItsOwnSizes) {
  const TestModel test(MakeReferenceBackend(), DType::kF64, UnevenConfig());
  const auto rows = [&](std::string_view ending) {
    std::vector<int64_t> found;
    for (const Parameter& parameter : test.model.parameters()) {
      if (parameter.name.ends_with(ending)) found.push_back(parameter.value.rows);
    }
    return found;
  };
  EXPECT_THAT(rows(".query"), ElementsAre(24, 12, 36));
  EXPECT_THAT(rows(".value"), ElementsAre(6, 12, 12));
  EXPECT_THAT(rows(".up"), ElementsAre(23, 9, 41));
}

TEST(ModelTest, RopeAnglesAreExactAtFarPositions) {
  const auto backend = MakeReferenceBackend();
  Context context(*backend, DType::kF32, 1 << 20);
  const LayerConfig layer = {.head_size = 4, .rope = {.theta = 9, .scaling = 2}};
  const Matrix table = MakeRopeTable(context, layer, 32768);
  for (const double position : {256, 257, 32767}) {
    const std::vector<double> expected = {std::cos(position / 2), std::cos(position / 6),
                                          std::sin(position / 2), std::sin(position / 6)};
    const auto row = context.Download<double>(table.Rows(static_cast<int64_t>(position), 1));
    EXPECT_LE(RelativeError(row, expected), 1e-7) << position;
  }
}

TEST(ModelTest, RefusesWhatLiesOutsideItsTables) {
  const ModelConfig config = AwkwardConfig();
  TestModel test(MakeReferenceBackend(), DType::kF64, config);
  const auto outside = static_cast<int32_t>(config.vocab_size);
  const auto run = [&](const Example& example) {
    Batch batch;
    batch.Append(example);
    test.Differentiate(batch);
  };
  EXPECT_THAT([&] { run({{outside, 1}, {1, 1}}); }, FailsWith("token id 37"));
  EXPECT_THAT([&] { run({{1, 1}, {1, outside}}); }, FailsWith("label 37"));
  EXPECT_THAT([&] { run(RandomExample(1025, 5, 1)); }, FailsWith("position 1024"));
}

TEST(BatchTest, ShiftsLabelsAndRestartsPositions) {
  Batch batch;
  batch.Append({.input_ids = {5, 6, 7, 8}, .labels = {5, kUnscored, 7, 8}});
  batch.Append({.input_ids = {2, 9}, .labels = {kUnscored, 4}});
  EXPECT_THAT(batch.tokens, ElementsAre(5, 6, 7, 2));
  EXPECT_THAT(batch.positions, ElementsAre(0, 1, 2, 0));
  EXPECT_THAT(batch.document_offsets, ElementsAre(0, 3, 4));
  EXPECT_THAT(batch.scored_rows, ElementsAre(1, 2, 3));
  EXPECT_THAT(batch.targets, ElementsAre(7, 8, 4));
}

TEST(BatchTest, PacksWholeExamplesInOrder) {
  const std::array<int64_t, 5> lengths = {4, 6, 10, 3, 8};
  const auto example_at = [&](int64_t index) { return RandomExample(lengths[index], 9, index); };
  std::vector<int64_t> sizes;
  const auto note = [&](const Batch& batch) { sizes.push_back(batch.size()); };
  Packing{.max_tokens = 10}.Pack(5, example_at, note);
  EXPECT_THAT(sizes, ElementsAre(10, 10, 3, 8));
  EXPECT_THAT([&] { Packing{.max_tokens = 9}.Pack(5, example_at, note); }, FailsWith("10 tokens"));
}

TEST(PresetTest, SizesRunFromUnderAMillionToThePublishedModels) {
  EXPECT_LT(Model::CountParameters(LoadArchitecture("nano")), 1'000'000);
  EXPECT_EQ(Model::CountParameters(LoadArchitecture("gemma-3-270m")), 268'098'176);
  EXPECT_EQ(Model::CountParameters(LoadArchitecture("gemma-3-1b")), 999'885'952);
  EXPECT_THAT([] { LoadArchitecture("gemma-9"); }, FailsWith("gemma-9", "nano"));
}

TEST(PresetTest, EachSurvivesSavingAndTheBenchmarksShapesMatchTheirFiles) {
  for (const std::string& name : PresetNames()) {
    const TemporaryFolder folder;
    WriteHfConfig(LoadArchitecture(name), DType::kF32, folder.path());
    EXPECT_TRUE(LoadArchitecture(folder.path()) == LoadArchitecture(name)) << name;
  }
  for (const char* name : {"gemma-7m", "gemma-3-270m", "gemma-3-1b"}) {
    EXPECT_TRUE(LoadArchitecture(SourcePath("examples/workloads") / name) == LoadArchitecture(name))
        << name;
  }
}

class DeviceModelTest : public ::testing::TestWithParam<TestDevice> {
 protected:
  TestModel Make(const ModelConfig& config) {
    return {GetParam().make(pool_), GetParam().dtype, config};
  }

  ThreadPool pool_{2};
  ModelConfig config_ = AwkwardConfig();
};
INSTANTIATE_TEST_SUITE_P(Devices, DeviceModelTest, ::testing::ValuesIn(TestDevices()),
                         TestDeviceName);

TEST_P(DeviceModelTest, RecomputationChangesNoBit) {
  for (const char* generation : {"gemma1", "gemma2", "gemma3", "gemma4", "qwen3.5", "lfm2"}) {
    const ModelConfig config = AwkwardConfig(generation);
    EXPECT_EQ(Make(config).Differentiate(AwkwardBatch(config), Keep::kBlockInputs),
              Make(config).Differentiate(AwkwardBatch(config), Keep::kEverything));
  }
}

TEST_P(DeviceModelTest, TwoBackwardPassesGiveTwiceTheGradient) {
  TestModel test = Make(config_);
  const NextTokenLoss objective;
  const Batch batch = AwkwardBatch(config_);
  const ObjectivePass pass = objective.Forward(test.context, test.model, batch, Keep::kEverything);
  objective.Backward(test.context, pass, 1);
  std::vector<double> doubled = test.context.Download<double>(test.model.gradients());
  for (double& value : doubled) value *= 2;
  objective.Backward(test.context, pass, 1);
  EXPECT_LE(RelativeError(test.context.Download<double>(test.model.gradients()), doubled), 1e-6);
}

TEST_P(DeviceModelTest, PackedDocumentsDoNotSeeEachOther) {
  TestModel test = Make(config_);
  const auto second_logits = [&](uint64_t first_seed) {
    Batch batch;
    batch.Append(RandomExample(13, config_.vocab_size, first_seed));
    batch.Append(RandomExample(7, config_.vocab_size, 0));
    return test.Logits(batch, 13);
  };
  EXPECT_EQ(second_logits(1), second_logits(2));
}

TEST_P(DeviceModelTest, AResidualOfAHundredThousandStaysFinite) {
  TestModel test = Make(config_);
  test.context.Run(FillOp{.output = test.model.parameters()[0].value.Cols(0, 1), .value = 1e5});
  const auto finite = ::testing::Truly([](double value) { return std::isfinite(value); });
  EXPECT_THAT(test.Differentiate(AwkwardBatch(config_)), Each(finite));
  EXPECT_THAT(test.losses, Each(finite));
}

}  // namespace
}  // namespace lapidary::testing
