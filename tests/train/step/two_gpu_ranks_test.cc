// Two processes joined by NCCL: the real one where there is a GPU, and the emulator's double.

#include <gmock/gmock.h>

#include <cstdio>
#include <cstdlib>
#include <optional>

#include "ops/cuda/backend.h"
#include "tests/support/matchers.h"
#include "tests/support/models.h"
#include "tests/support/two_ranks.h"
#include "train/memory_plan.h"
#include "util/stopwatch.h"

namespace lapidary::testing {
namespace {

using ::testing::ElementsAre;

class CudaTwoRanksTest : public ::testing::Test {
 protected:
  void SetUp() override {
    if (!HasGpu()) GTEST_SKIP() << "no GPU";
    rank_ = ranks_.emplace().rank_info().rank;
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_NET", "Socket", 1);
    // NCCL refuses two ranks on one GPU only if it believes them to be on one host.
    const bool shares = CountGpus() == 1;
    if (shares) setenv("NCCL_HOSTID", Format("rank-{}", rank_).c_str(), 1);
    backend_ = MakeCudaBackend(rank_);
    try {
      gpus_ = ConnectGpus(*backend_, *ranks_);
    } catch (const Error& error) {
      ASSERT_THAT(error.what(), ::testing::HasSubstr("NCCL is missing"));
      GTEST_SKIP() << error.what();
    }
    if (rank_ == 0) std::puts(shares ? "The ranks share one GPU." : "The ranks have a GPU each.");
  }

  void TearDown() override {
    for (const char* name : {"NCCL_SOCKET_IFNAME", "NCCL_NET", "NCCL_HOSTID"}) unsetenv(name);
  }

  std::vector<StepResult> Train(DType dtype, const Communicators& communicators) const {
    StepShape shape = {.config = AwkwardConfig(),
                       .dtype = dtype,
                       .seq_len = 9,
                       .micro_batch_tokens = 9,
                       .rank_info = communicators.hosts.rank_info()};
    shape.config.layers.resize(1);
    Context context(*backend_, dtype, PlanMemory(*backend_, shape).total);
    Learner learner(context, shape, communicators);
    ThreadPool pool(1);
    learner.Initialize(1, pool);
    std::vector<StepResult> results;
    // With few distinct tokens the embedding's look-ups travel apart, and with many they do not.
    for (const int64_t tokens : {12, 37, 12}) {
      std::vector<Example> examples;
      for (const int64_t size : {9, 3, 8, 9}) {
        examples.push_back(RandomExample(size, tokens, examples.size()));
      }
      results.push_back(learner.Step(examples, {.learning_rate = 3e-2, .max_norm = 1}));
    }
    return results;
  }

  std::optional<TwoRanks> ranks_;
  int rank_ = 0;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Communicator> gpus_;
};

// Whole numbers, whose sums are exact.
std::vector<float> Ramp(int64_t size, int scale) {
  std::vector<float> values(size);
  for (int64_t index = 0; index < size; ++index) values[index] = scale * (index % 61 + 1);
  return values;
}

// Of no element, a few and, in the last, 2 MB. Every owner has runs of them.
std::vector<Shard> ManyShards(Context& context, DType dtype) {
  constexpr int kShards = 400;
  std::vector<Shard> shards;
  for (int index = 0; index < kShards; ++index) {
    const int64_t size = index + 1 < kShards ? index % 7 : (2 << 20) / SizeOf(dtype) + 1;
    shards.push_back({.matrix = context.Allocate(dtype, 1, size), .owner = index / 3 % 2});
  }
  return shards;
}

void Fill(Context& context, const std::vector<Shard>& shards, int scale) {
  for (const Shard& shard : shards) {
    const std::vector<float> values = Ramp(shard.matrix.cols, scale);
    context.Upload(ViewAs(values, 1, shard.matrix.cols), shard.matrix);
  }
}

TEST_F(CudaTwoRanksTest, CollectivesGiveExactValues) {
  Context context(*backend_, DType::kF32, 16 << 20);
  const std::vector<Shard> sums = ManyShards(context, DType::kF32);
  const std::vector<Shard> copies = ManyShards(context, DType::kBF16);
  Fill(context, sums, 1 + rank_);
  gpus_->Reduce(sums);
  Fill(context, copies, 1 + rank_);
  gpus_->Broadcast(copies);
  gpus_->Reduce({});
  const Matrix totals = context.Upload<double>({1 + 0x1p-40 * rank_, 5.0 * rank_});
  gpus_->AllReduce(totals);
  gpus_->Wait();

  EXPECT_THAT(context.Download<double>(totals), ElementsAre(2 + 0x1p-40, 5));
  for (const auto& [matrix, owner] : sums) {
    ASSERT_TRUE(owner != rank_ || context.Download<float>(matrix) == Ramp(matrix.cols, 3));
  }
  for (const auto& [matrix, owner] : copies) {
    ASSERT_TRUE(context.Download<float>(matrix) == Ramp(matrix.cols, 1 + owner));
  }
}

TEST_F(CudaTwoRanksTest, TrainingFollowsOneRank) {
  for (const auto& [dtype, tolerance] : {std::pair(DType::kF32, 1e-4), {DType::kBF16, 1e-2}}) {
    const std::vector<StepResult> alone = Train(dtype, {});
    const std::vector<StepResult> shared = Train(dtype, {.hosts = *ranks_, .devices = *gpus_});
    for (size_t step = 0; step < alone.size(); ++step) {
      SCOPED_TRACE(Format("{} step {}", Name(dtype), step));
      EXPECT_NEAR(shared[step].loss / alone[step].loss, 1, tolerance);
      EXPECT_NEAR(shared[step].grad_norm / alone[step].grad_norm, 1, 5 * tolerance);
      const std::vector<double> norms = ranks_->AllGather(shared[step].grad_norm);
      EXPECT_EQ(norms[0], norms[1]);
    }
  }
}

TEST_F(CudaTwoRanksTest, AStalledRankEndsInTheTimeoutAndLeavesTheGpuFree) {
  if (rank_ == 0) {
    Context context(*backend_, DType::kF32, 1 << 20);
    const Matrix total = context.Upload<double>({1});
    ranks_->set_timeout(0.5);
    const Stopwatch stopwatch;
    const auto exchange = [&] {
      gpus_->AllReduce(total);
      gpus_->Wait();
    };
    EXPECT_THAT(exchange, FailsWith("stalled or died", "0.5 s"));
    EXPECT_GE(stopwatch.Seconds(), 0.5);
    EXPECT_THAT(context.Download<double>(context.Upload<double>({7})), ElementsAre(7));
  }
  ranks_->Meet();  // Rank 0 has freed its memory, which waits for every kernel.
  gpus_->Abort();
}

}  // namespace
}  // namespace lapidary::testing
