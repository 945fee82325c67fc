#include "backprop/batch/packing.h"

#include <gmock/gmock.h>

#include "tests/support/devices.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"

namespace lapidary::testing {
namespace {

// `common` tokens that every example has, then `own` more, of which the last `scored` are targets.
Example Prompted(int64_t common, int64_t own, int64_t scored, uint64_t seed) {
  Example example = {.input_ids = RandomTokens(common, 37, 99)};
  example.input_ids.push_back(static_cast<int32_t>(seed % 37));
  for (const int32_t id : RandomTokens(own - 1, 37, seed)) example.input_ids.push_back(id);
  example.labels = example.input_ids;
  std::fill(example.labels.begin(), example.labels.end() - scored, kUnscored);
  return example;
}

std::vector<Batch> Pack(const Packing& packing, const std::vector<Example>& examples) {
  std::vector<Batch> batches;
  packing.Pack(
      std::ssize(examples), [&](int64_t index) { return examples[index]; },
      [&](const Batch& batch) { batches.push_back(batch); });
  return batches;
}

TEST(PackingTest, SharesOnlyWhatIsCommonAndPredictsNothing) {
  const auto prefix = [](const std::vector<Example>& examples) {
    return Pack({.max_tokens = 100, .share_prefix = true}, examples).at(0).prefix;
  };
  EXPECT_EQ(prefix({Prompted(12, 5, 2, 1), Prompted(12, 7, 3, 2)}), 12);
  EXPECT_EQ(prefix({Prompted(12, 5, 2, 1), Prompted(12, 7, 3, 2), Prompted(10, 7, 3, 3)}), 10);
  EXPECT_EQ(prefix({Prompted(12, 5, 2, 1), Prompted(12, 7, 7, 2)}), 11);
  EXPECT_EQ(prefix({Prompted(12, 5, 0, 1), Prompted(12, 5, 0, 1)}), 15);
  EXPECT_EQ(prefix({Prompted(3, 5, 2, 1), Prompted(3, 7, 3, 2)}), 0);
}

TEST(PackingTest, NeverSplitsAGroup) {
  std::vector<Example> examples;
  for (const int64_t positions : {4, 3, 2, 5, 1, 1, 6, 4})
    examples.push_back(RandomExample(positions, 37, positions));
  const std::vector<Batch> batches = Pack({.max_tokens = 10, .group_size = 2}, examples);
  ASSERT_EQ(batches.size(), 3);
  EXPECT_THAT(batches[0].document_offsets, ::testing::ElementsAre(0, 4, 7));
  EXPECT_THAT(batches[1].document_offsets, ::testing::ElementsAre(0, 2, 7, 8, 9));
  EXPECT_EQ(batches[2].first_example, 6);
  EXPECT_THAT(([&] { Pack({.max_tokens = 9, .group_size = 2}, examples); }),
              FailsWith("a group of examples of 10 tokens"));
  EXPECT_THAT(([&] { Pack({.max_tokens = 99, .group_size = 3}, examples); }),
              FailsWith("groups of 3"));

  // The prefix counts once, however many members a group has: 12 + 4 * 4 tokens.
  examples = {Prompted(12, 5, 2, 1), Prompted(12, 5, 2, 2), Prompted(12, 5, 2, 3),
              Prompted(12, 5, 2, 4)};
  EXPECT_EQ(Pack({.max_tokens = 32, .group_size = 2, .share_prefix = true}, examples).size(), 1);
}

class SharedPrefixTest : public ::testing::TestWithParam<TestDevice> {
 protected:
  ThreadPool pool_{2};
};
INSTANTIATE_TEST_SUITE_P(Devices, SharedPrefixTest, ::testing::ValuesIn(TestDevices()),
                         TestDeviceName);

TEST_P(SharedPrefixTest, ChangesNeitherLossesNorGradients) {
  const std::vector<Example> examples = {Prompted(19, 5, 2, 1), Prompted(19, 2, 1, 2),
                                         Prompted(19, 50, 9, 3), Prompted(19, 8, 7, 4)};
  const auto differentiate = [&](const Packing& packing) {
    TestModel test(GetParam().make(pool_), GetParam().dtype, AwkwardConfig());
    std::vector<double> losses;
    std::vector<double> gradients;
    for (const Batch& batch : Pack(packing, examples)) {
      EXPECT_EQ(batch.prefix, packing.share_prefix ? 19 : 0);
      gradients = test.Differentiate(batch);
      losses.insert(losses.end(), test.losses.begin(), test.losses.end());
    }
    return std::pair(losses, gradients);
  };
  const auto [losses, gradients] = differentiate({.max_tokens = 200});
  const auto [shared_losses, shared_gradients] =
      differentiate({.max_tokens = 75, .share_prefix = true});
  ASSERT_EQ(shared_losses.size(), losses.size());
  EXPECT_LE(RelativeError(shared_losses, losses), DeviceTolerance(GetParam().dtype));
  EXPECT_LE(RelativeError(shared_gradients, gradients), DeviceTolerance(GetParam().dtype));
}

TEST_P(SharedPrefixTest, NoBatchNeedsMoreMemoryThanTheLargest) {
  const std::unique_ptr<Backend> backend = GetParam().make(pool_);
  const auto bytes = [&](const Batch& batch) {
    return Context::Plan(*backend, GetParam().dtype, [&](Context& context) {
      const Model model(context, AwkwardConfig(), 300, Model::Mode::kTrainable);
      DifferentiateTokens(context, model, batch);
    });
  };
  const Packing packing = {.max_tokens = 300, .share_prefix = true};
  const int64_t planned = bytes(packing.Largest());
  for (const int64_t common : {0, 8, 40, 290}) {
    for (const int64_t own : {2, 4, 11}) {
      std::vector<Example> examples;
      examples.reserve(200);
      for (uint64_t seed = 0; seed < 200; ++seed)
        examples.push_back(Prompted(common, own, own - 1, seed));
      const Batch batch = Pack(packing, examples).at(0);
      EXPECT_LE(batch.size(), 300);
      EXPECT_LE(bytes(batch), planned) << common << " and " << own;
    }
  }
}

}  // namespace
}  // namespace lapidary::testing
