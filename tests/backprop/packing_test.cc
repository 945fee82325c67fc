#include "backprop/batch/packing.h"

#include <gmock/gmock.h>

#include "backprop/objectives/preference.h"
#include "ops/reference/backend.h"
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

// Runs of replies to one prompt, after `common` tokens that all have. A run may end within a pair,
// and a prompt's last id may differ between its replies, as when a space joins the next word.
std::vector<Example> RepliesToPrompts(int64_t count, int64_t common, int64_t longest_prompt,
                                      uint64_t seed) {
  std::vector<Example> examples(count);
  std::vector<int32_t> prompt;
  for (int64_t index = 0; index < count; ++index) {
    const Random random = Random(seed).Fork(index);
    if (index == 0 || random.Below(3, 0) == 0) {
      prompt = RandomTokens(common, 37, 99);
      for (const int32_t id : RandomTokens(1 + random.Below(longest_prompt, 1), 37, random.Bits(2)))
        prompt.push_back(id);
    }
    Example& example = examples[index];
    example.input_ids = prompt;
    if (random.Below(4, 3) == 0) example.input_ids.back() = (prompt.back() + 1) % 37;
    example.labels.assign(prompt.size(), kUnscored);
    for (const int32_t id : RandomTokens(1 + random.Below(6, 4), 37, random.Bits(5))) {
      example.input_ids.push_back(id);
      example.labels.push_back(id);
    }
  }
  return examples;
}

Packing SharingPrompts(int64_t max_tokens, int64_t group_size) {
  return {.max_tokens = max_tokens,
          .group_size = group_size,
          .share_prefix = true,
          .share_prompts = true};
}

// Two of the model's three layers have windows of 5.
void ExpectSharingToChangeNothing(TestModel& test, const std::vector<Example>& examples,
                                  const Packing& packing, double tolerance) {
  const auto differentiate = [&](const Packing& chosen) {
    test.context.Run(FillOp{.output = test.model.gradients()});
    std::vector<double> losses;
    std::vector<double> gradients;
    for (const Batch& batch : Pack(chosen, examples)) {
      EXPECT_LE(batch.size(), chosen.max_tokens);
      gradients = test.Differentiate(batch);
      losses.insert(losses.end(), test.losses.begin(), test.losses.end());
    }
    return std::pair(losses, gradients);
  };
  const auto [losses, gradients] = differentiate({.max_tokens = 1000});
  const auto [shared_losses, shared_gradients] = differentiate(packing);
  ASSERT_EQ(shared_losses.size(), losses.size());
  EXPECT_LE(RelativeError(shared_losses, losses), tolerance);
  EXPECT_LE(RelativeError(shared_gradients, gradients), tolerance);
}

TEST(PackingTest, SharedPromptsChangeNeitherLossesNorGradientsWhateverTheirShapes) {
  TestModel test(MakeReferenceBackend(), DType::kF64, AwkwardConfig());
  for (uint64_t seed = 0; seed < 24; ++seed) {
    SCOPED_TRACE(seed);
    const int64_t common = std::array{0, 3, 11}[seed % 3];
    const Packing packing = SharingPrompts(56 + Random(seed).Below(40, 0), seed % 2 == 0 ? 1 : 2);
    ExpectSharingToChangeNothing(test, RepliesToPrompts(8, common, 12, seed), packing, 1e-11);
  }
}

TEST(PackingTest, AndSoWhereAStateGoesFromThePromptIntoEachReply) {
  for (const char* family : {"qwen3.5", "lfm2"}) {
    TestModel test(MakeReferenceBackend(), DType::kF64, AwkwardConfig(family));
    for (uint64_t seed = 0; seed < 6; ++seed) {
      SCOPED_TRACE(seed);
      ExpectSharingToChangeNothing(test, RepliesToPrompts(8, seed % 2 == 0 ? 0 : 11, 12, seed),
                                   SharingPrompts(70, 2), 1e-11);
    }
  }
}

TEST(PackingTest, APromptIsComputedOnceForItsRunOfReplies) {
  const auto reply_to = [](int64_t prompt, int32_t reply) {
    Example example = Prompted(10, 8, 0, prompt);
    example.input_ids.insert(example.input_ids.end(), 3, reply);
    example.labels.insert(example.labels.end(), 3, reply);
    return example;
  };
  std::vector examples = {reply_to(1, 1), reply_to(1, 2), reply_to(1, 3), reply_to(2, 1),
                          reply_to(2, 2)};
  const auto tokens = [&](const Packing& packing) { return Pack(packing, examples).at(0).size(); };
  EXPECT_EQ(tokens({.max_tokens = 100}), 5 * 20);
  EXPECT_EQ(tokens({.max_tokens = 100, .share_prefix = true}), 10 + 5 * 10);
  // A prompt's last token stays with each reply.
  EXPECT_EQ(tokens(SharingPrompts(39, 1)), 10 + 2 * 7 + 5 * 3);
  EXPECT_EQ(Pack(SharingPrompts(38, 1), examples).size(), 2);

  // So that one may differ, but no earlier one.
  ++examples[4].input_ids[17];
  EXPECT_EQ(tokens(SharingPrompts(100, 1)), 10 + 2 * 7 + 5 * 3);
  ++examples[4].input_ids[16];
  EXPECT_EQ(tokens(SharingPrompts(100, 1)), 10 + 3 * 7 + 5 * 3);
  TestModel test(MakeReferenceBackend(), DType::kF64, AwkwardConfig());
  ExpectSharingToChangeNothing(test, examples, SharingPrompts(100, 1), 1e-11);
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

TEST_P(SharedPrefixTest, NorDoSharedPrompts) {
  TestModel test(GetParam().make(pool_), GetParam().dtype, AwkwardConfig());
  ExpectSharingToChangeNothing(test, RepliesToPrompts(6, 9, 12, 1), SharingPrompts(100, 2),
                               DeviceTolerance(GetParam().dtype));
}

TEST_P(SharedPrefixTest, NoBatchOfSharedPromptsNeedsMoreMemoryThanTheLargest) {
  const std::unique_ptr<Backend> backend = GetParam().make(pool_);
  for (const ObjectiveKind kind : {ObjectiveKind::kDpo, ObjectiveKind::kKto}) {
    const PreferenceLoss loss(kind);
    const auto bytes = [&](const Batch& batch) {
      return Context::Plan(*backend, GetParam().dtype, [&](Context& context) {
        const Model model(context, AwkwardConfig(), 150, Model::Mode::kTrainable);
        loss.Backward(context, loss.Forward(context, model, batch, Keep::kEverything), 1);
      });
    };
    const Packing packing = SharingPrompts(300, loss.group_size());
    const int64_t planned = bytes(packing.Largest());
    for (const auto& [common, prompt] : {std::pair(0, 2), {0, 140}, {9, 30}, {135, 9}}) {
      for (const Batch& batch : Pack(packing, RepliesToPrompts(60, common, prompt, common)))
        EXPECT_LE(bytes(batch), planned) << common << " and " << prompt;
    }
  }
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
