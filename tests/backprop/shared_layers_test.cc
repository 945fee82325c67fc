// What Gemma 4 adds: layers that borrow keys and values, and an input for each layer.

#include <gmock/gmock.h>

#include <algorithm>

#include "backprop/batch/packing.h"
#include "backprop/formats/hf_weights.h"
#include "ops/reference/backend.h"
#include "tests/support/devices.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/wrapped_backend.h"

namespace lapidary::testing {
namespace {

// Each character is a token, which is scored if it is '#'.
Example Patterned(std::string_view pattern, uint64_t seed) {
  Example example = RandomExample(std::ssize(pattern), 37, seed);
  for (size_t index = 0; index < pattern.size(); ++index) {
    if (pattern[index] != '#') example.labels[index + 1] = kUnscored;
  }
  return example;
}

Batch PatternedBatch(std::initializer_list<std::string_view> patterns) {
  Batch batch;
  for (const std::string_view pattern : patterns) batch.Append(Patterned(pattern, batch.size()));
  return batch;
}

void ExpectFiniteDifferences(const ModelConfig& config, const LoraConfig& lora, double dropout,
                             const Objective& objective = NextTokenLoss()) {
  const std::vector<TensorError> errors =
      CheckAgainstFiniteDifferences(config, *MakeReferenceBackend(), 1, lora, dropout, objective);
  ASSERT_GT(errors.size(), 8);
  for (const auto& [name, error] : errors) EXPECT_LE(error, kFiniteDifferenceTolerance) << name;
}

TEST(SlowSharedLayersTest, EveryParameterAgreesWithFiniteDifferences) {
  ExpectFiniteDifferences(AwkwardConfig("gemma4"), {}, 0);
  ModelConfig larger = AwkwardConfig("gemma4-towers");
  ExpectFiniteDifferences(larger, WithSomeRows({.rank = 2, .alpha = 1, .dropout = 0.2}, larger), 0);
  ExpectFiniteDifferences(larger, {.rank = 2, .alpha = 1}, 0,
                          *ObjectiveToCheck(ObjectiveKind::kDpo, larger));
  larger.per_layer_input_size = 0;
  larger.attention_dropout = 0.2;
  ExpectFiniteDifferences(larger, {}, 0.2);
}

TEST(SharedLayersTest, OnlyScoredTokensPassThem) {
  auto backend = std::make_unique<WrappedBackend>(MakeReferenceBackend());
  std::vector<int64_t> queries;
  backend->around = [&](const AnyOp& op, const std::function<void()>& execute) {
    if (const auto* attention = std::get_if<AttentionOp>(&op))
      queries.push_back(attention->query.rows);
    execute();
  };
  TestModel test(std::move(backend), DType::kF64, AwkwardConfig("gemma4"));
  test.Differentiate(PatternedBatch({"......###...##", "....", "...#"}));
  EXPECT_THAT(queries, ::testing::ElementsAre(22, 22, 22, 22, 6, 6, 6));
}

// Alone, and with one scored token, a document has one run of one query.
TEST(SharedLayersTest, PackedRunsGiveTheGradientsOfTheirTokensAlone) {
  const ModelConfig config = AwkwardConfig("gemma4");
  // The last has so many runs that their keys do not all fit, and some are joined.
  const std::vector<std::string_view> patterns = {"......###...##.", "...", "#", "##.#",
                                                  "..........#.#.#.#.#.#.#.#.#.#.#.#.#.#.#"};
  TestModel packed(MakeReferenceBackend(), DType::kF64, config);
  TestModel apart(MakeReferenceBackend(), DType::kF64, config);
  Batch all;
  std::vector<double> expected;
  for (size_t document = 0; document < patterns.size(); ++document) {
    all.Append(Patterned(patterns[document], document));
    for (size_t token = 0; token < patterns[document].size(); ++token) {
      if (patterns[document][token] != '#') continue;
      std::string one(patterns[document].size(), '.');
      one[token] = '#';
      Batch batch;
      batch.Append(Patterned(one, document));
      expected = apart.Differentiate(batch);
    }
  }
  EXPECT_LE(RelativeError(packed.Differentiate(all), expected), 1e-12);
}

TEST(SharedLayersTest, NoBatchOutgrowsThePlanForTheLargest) {
  const ModelConfig config = AwkwardConfig("gemma4");
  const auto backend = MakeReferenceBackend();
  const auto bytes = [&](const Batch& batch) {
    return Context::Plan(*backend, DType::kF64, [&](Context& planning) {
      DifferentiateTokens(planning, Model(planning, config, 40, Model::Mode::kTrainable), batch);
    });
  };
  const int64_t planned = bytes(Packing{.max_tokens = 40}.Largest());
  for (const std::string_view pattern :
       {"########################################", "#.#.#.#.#.#.#.#.#.#.#.#.#.#.#.#.#.#.#.#.",
        "###############################.#.#.####"}) {
    Context context(*backend, DType::kF64, planned);
    const Model model(context, config, 40, Model::Mode::kTrainable);
    EXPECT_NO_THROW(DifferentiateTokens(context, model, PatternedBatch({pattern}))) << pattern;
  }
}

TEST(SharedLayersTest, AMappedTableGivesZerosForTokensThatItLacks) {
  const std::filesystem::path folder = FixtureFolder("gemma4");
  const MappedTable table = MapPerLayerEmbedding(ReadHfConfig(folder), folder);
  const auto backend = MakeReferenceBackend();
  Context context(*backend, DType::kF64, 1 << 12);
  context.PoisonAllocations();
  const Matrix rows = context.Allocate(DType::kF64, 2, table.rows.cols);
  table.Gather(context, std::array{37, 36}, rows);
  EXPECT_THAT(context.Download<double>(rows.Rows(0, 1)), ::testing::Each(0));
  EXPECT_THAT(context.Download<float>(rows.Rows(1, 1)),
              ::testing::ElementsAreArray(table.rows.Row<float>(36), table.rows.cols));
}

class DeviceSharedLayersTest : public ::testing::TestWithParam<TestDevice> {};
INSTANTIATE_TEST_SUITE_P(Devices, DeviceSharedLayersTest, ::testing::ValuesIn(TestDevices()),
                         TestDeviceName);

TEST_P(DeviceSharedLayersTest, ABatchWithNothingScoredAddsNothing) {
  ThreadPool pool(2);
  TestModel test(GetParam().make(pool), GetParam().dtype, AwkwardConfig("gemma4-towers"));
  EXPECT_THAT(test.Differentiate(PatternedBatch({"....", "."})), ::testing::Each(0));
}

}  // namespace
}  // namespace lapidary::testing
