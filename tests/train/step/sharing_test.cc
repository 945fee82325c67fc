// How the work is shared among ranks, seen from within one process.

#include <gmock/gmock.h>

#include <thread>

#include "backprop/objectives/preference.h"
#include "backprop/presets.h"
#include "ops/cpu/backend.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/wrapped_backend.h"
#include "tests/train/step/listening_ranks.h"
#include "train/memory_plan.h"
#include "util/error.h"

namespace lapidary::testing {
namespace {

class SharingTest : public ::testing::Test {
 protected:
  // The losses and the gradients of two ranks, each of which hears nothing from the other.
  void ExpectRanksToAddUp(StepShape shape, const std::vector<Example>& examples) {
    const auto step = [&](const Communicators& communicators) {
      shape.rank_info = communicators.hosts.rank_info();
      Context context(backend_, DType::kF32, PlanMemory(backend_, shape).total);
      Learner learner(context, shape, communicators);
      RandomizeParameters(context, shape.config, learner.model().parameters(), Random(1));
      const double loss = learner.Step(examples, {}).loss;
      return std::pair(loss, context.Download<double>(learner.model().gradients()));
    };
    ranks_.rank = 0;
    auto [loss, gradients] = step({.hosts = ranks_, .devices = ranks_});
    ranks_.rank = 1;
    const auto [other_loss, other_gradients] = step({.hosts = ranks_, .devices = ranks_});
    std::ranges::transform(gradients, other_gradients, gradients.begin(), std::plus());
    const auto [expected_loss, expected_gradients] = step({});
    EXPECT_GT(std::min(loss, other_loss), 0);
    EXPECT_NEAR(loss + other_loss, expected_loss, 1e-5);
    EXPECT_LE(RelativeError(gradients, expected_gradients), 1e-5);
  }

  ThreadPool pool_{1};
  WrappedBackend backend_{MakeCpuBackend(pool_)};
  ListeningRanks ranks_;
};

TEST_F(SharingTest, EachRankKeepsItsShareOfTheOptimizerAndAtMostOneMatrixMore) {
  for (const char* arch : {"nano", "gemma-3-270m"}) {
    for (const auto rule : {Optimizer::Rule::kAdamW, Optimizer::Rule::kMuon}) {
      StepShape shape = {.config = LoadArchitecture(arch),
                         .dtype = DType::kBF16,
                         .optimizer = {rule},
                         .seq_len = 1,
                         .micro_batch_tokens = 1};
      const int64_t whole = PlanMemory(backend_, shape).optimizer;
      // A master weight and a momentum for the largest hidden matrix.
      const int64_t matrix = 8 * shape.config.width * shape.config.layers[0].feed_forward_size;
      for (const int ranks : {2, 3, 8}) {
        int64_t sum = 0;
        for (int rank = 0; rank < ranks; ++rank) {
          shape.rank_info = {.rank = rank, .ranks = ranks};
          const int64_t own = PlanMemory(backend_, shape).optimizer;
          EXPECT_LE(own, whole / ranks + matrix) << arch << ", rank " << rank << " of " << ranks;
          sum += own;
        }
        EXPECT_EQ(sum, whole);
      }
    }
  }
}

TEST_F(SharingTest, GradientsLeaveDuringTheLastBackwardPassAndAreNotTouchedAgain) {
  StepShape shape = {.config = LoadArchitecture("gemma-7m"),
                     .seq_len = 4,
                     .micro_batch_tokens = 4,
                     .rank_info = ranks_.rank_info()};
  Context context(backend_, DType::kF32, PlanMemory(backend_, shape).total);
  Learner learner(context, shape, {.hosts = ranks_, .devices = ranks_});
  std::vector<int64_t> sent;  // Before each block's attention is differentiated.
  backend_.around = [&](const AnyOp& op, const std::function<void()>& /*execute*/) {
    if (std::holds_alternative<AttentionBackwardOp>(op)) sent.push_back(ranks_.reduced_bytes);
    const auto check = [&](const auto& typed) {
      for (const auto& operand : typed.Operands()) {
        for (const Matrix& leaving : ranks_.in_flight) {
          ASSERT_FALSE(Overlap(typed.*operand.member, leaving))
              << typed.kName << " " << operand.name;
        }
      }
    };
    std::visit(check, op);
  };
  learner.Step(std::vector(4, RandomExample(4, 4096, 1)), {});

  const int64_t table = learner.model().parameters()[0].gradient.bytes();
  const int64_t all = learner.model().gradients().bytes();
  ASSERT_EQ(sent.size(), 12);
  EXPECT_EQ(sent[5], 0);
  EXPECT_EQ(sent[6], table);
  EXPECT_GE(sent[11], all * 2 / 3);
  EXPECT_EQ(ranks_.reduced_bytes, all + 5 * table / 4096);  // The five tokens' look-ups.

  backend_.around = [](const AnyOp& /*op*/, const std::function<void()>& /*execute*/) {
    Fail("a fault");
  };
  EXPECT_FALSE(ranks_.aborted);
  EXPECT_THAT([&] { learner.Step(std::vector(4, RandomExample(4, 4096, 1)), {}); },
              FailsWith("a fault"));
  EXPECT_TRUE(ranks_.aborted);
}

TEST_F(SharingTest, TwoRanksGiveTheLossOfOneInEachFamily) {
  std::vector<Example> examples;
  for (const int64_t positions : {9, 14, 3, 12}) {
    examples.push_back(RandomExample(positions, 37, examples.size()));
    std::fill_n(examples.back().labels.begin(), positions * 2 / 3, kUnscored);
  }
  for (const char* family : {"gemma4", "qwen3.5", "lfm2"}) {
    SCOPED_TRACE(family);
    ExpectRanksToAddUp({.config = AwkwardConfig(family), .seq_len = 14, .micro_batch_tokens = 18},
                       examples);
  }
}

TEST_F(SharingTest, RanksNeverSplitAGroup) {
  std::vector<Example> pairs;
  for (const int64_t positions : {4, 5, 9, 8, 3, 4})  // Half of the tokens end inside a pair.
    pairs.push_back(RandomExample(positions, 37, pairs.size()));
  ExpectRanksToAddUp({.config = AwkwardConfig(),
                      .seq_len = 9,
                      .micro_batch_tokens = 18,
                      .objective = std::make_shared<PreferenceLoss>(ObjectiveKind::kSimpo)},
                     pairs);
}

TEST_F(SharingTest, ARankAtWorkShowsSignsOfLifeUntilItFails) {
  const auto work = [&] {
    while (ranks_.gathers < 3) std::this_thread::yield();
    Fail("no luck");
  };
  EXPECT_THAT([&] { ranks_.RunWithHeartbeat(work); }, FailsWith("no luck"));
}

TEST_F(SharingTest, ARankThatIsDoneWaitsForThoseAtWork) {
  ranks_.other_works_for = 5;
  ranks_.RunWithHeartbeat([] {});
  EXPECT_GE(ranks_.gathers, 6);
}

}  // namespace
}  // namespace lapidary::testing
