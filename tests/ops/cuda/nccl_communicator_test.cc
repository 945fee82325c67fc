// The communicator against the double, in two processes. tests/train/step/two_gpu_ranks_test.cc has
// what also runs on hardware.

#include <chrono>
#include <cstdlib>
#include <thread>

#include "ops/context.h"
#include "ops/cuda/backend.h"
#include "ops/cuda/nccl_library.h"
#include "tests/support/cuda/emulator.h"
#include "tests/support/cuda/nccl_double.h"
#include "tests/support/matchers.h"
#include "tests/support/two_ranks.h"
#include "util/stopwatch.h"

namespace lapidary::testing {
namespace {

using emulator::CurrentNcclCounts;
using emulator::ScopedNccl;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::FieldsAre;

constexpr double kShortTimeout = 0.5;
constexpr double kPromptly = 10;  // Well within the ranks' usual timeout.

class CudaNcclTest : public ::testing::Test {
 protected:
  std::unique_ptr<Communicator> Connect() { return ConnectGpus(*backend_, ranks_); }

  // The other rank joins, and then does nothing, not even abort, until the main rank is done.
  void BesideAStalledRank(const std::function<void(std::unique_ptr<Communicator>&)>& work) {
    std::unique_ptr<Communicator> gpus = Connect();
    if (rank_ == 0) {
      const Stopwatch stopwatch;
      work(gpus);
      gpus.reset();
      EXPECT_NO_THROW(emulator::Count([] {}));  // Nothing is left to hold up the GPU.
      EXPECT_LT(stopwatch.Seconds(), kPromptly);
      EXPECT_EQ(CurrentNcclCounts().aborted, 1);
    }
    ranks_.Meet();
    if (gpus != nullptr) gpus->Abort();
  }

  TwoRanks ranks_;
  int rank_ = ranks_.rank_info().rank;
  emulator::ScopedHardware hardware_{{.gpus = 2}};
  ScopedNccl nccl_;
  std::unique_ptr<Backend> backend_ = MakeCudaBackend(rank_);
  Context context_{*backend_, DType::kF32, 1 << 20};
  Matrix total_ = context_.Upload<double>({1});
};

TEST_F(CudaNcclTest, ACallIsOneGroupThatFollowsEarlierOpsAndNeverBlocksTheHost) {
  std::unique_ptr<Communicator> gpus = Connect();
  const ScopedNccl counting;
  const Matrix values = context_.Allocate(DType::kF32, 2, 3);
  const Shard shards[] = {{values.Rows(0, 1), 1}, {values.Rows(1, 0), 1}, {values.Rows(1, 1), 0}};
  const emulator::Counts counts = emulator::Count([&] {
    context_.Run(FillOp{.output = values, .value = 1.0 + rank_});
    gpus->Reduce(shards);
    gpus->Broadcast(shards);
    gpus->Wait();
    context_.Run(ConvertOp{.input = values, .output = values, .scale = 10.0 + rank_});
  });
  EXPECT_EQ(counts.host_waits, 0);
  EXPECT_EQ(counts.allocations, 0);
  EXPECT_THAT(context_.Download<float>(values), Each(3 * (10 + rank_)));
  EXPECT_THAT(emulator::GpusInUse(), ElementsAre(rank_));
  gpus.reset();
  EXPECT_THAT(CurrentNcclCounts(),
              FieldsAre(/*groups=*/2, /*collectives=*/4, /*destroyed=*/1, /*aborted=*/0));
}

TEST_F(CudaNcclTest, JoiningRunsEachCollectiveAndKeepsTheUsersSettings) {
  unsetenv("NCCL_NVLS_ENABLE");
  Connect();
  EXPECT_EQ(CurrentNcclCounts().groups, 3);
  EXPECT_STREQ(std::getenv("NCCL_NVLS_ENABLE"), "0");
  setenv("NCCL_NVLS_ENABLE", "1", 1);
  Connect();
  EXPECT_STREQ(std::getenv("NCCL_NVLS_ENABLE"), "1");
}

TEST_F(CudaNcclTest, JoiningSaysWhatIsWrong) {
  {
    const ScopedNccl missing({.installed = false});
    EXPECT_THAT([&] { Connect(); }, FailsWith("NCCL is missing", "LD_LIBRARY_PATH"));
  }
  {
    const ScopedNccl mixed({.version = rank_ == 0 ? 22809 : 22703});
    EXPECT_THAT([&] { Connect(); }, FailsWith("rank 0 has NCCL 2.28.9 and rank 1 has 2.27.3"));
  }
  const std::unique_ptr<Backend> first_gpu = MakeCudaBackend(0);
  EXPECT_THAT([&] { ConnectGpus(*first_gpu, ranks_); },
              FailsWith("have one GPU", "cannot share a GPU", "CUDA_VISIBLE_DEVICES"));
  EXPECT_EQ(CurrentNcclCounts().aborted, 1);
}

TEST_F(CudaNcclTest, ARankThatNeverJoinsEndsInTheTimeout) {
  if (rank_ == 0) {
    ranks_.set_timeout(kShortTimeout);
    EXPECT_THAT([&] { Connect(); }, FailsWith("stalled or died"));
    EXPECT_EQ(CurrentNcclCounts().aborted, 1);
  } else {
    ranks_.AllGather(NCCL_VERSION_CODE);
    ranks_.AllGather(ncclUniqueId{});
  }
}

TEST_F(CudaNcclTest, TimeBetweenStepsDoesNotCountTowardsTheTimeout) {
  const std::unique_ptr<Communicator> gpus = Connect();
  for (int step = 0; step < 2; ++step) {
    ranks_.Meet();
    ranks_.set_timeout(1);
    gpus->AllReduce(total_);
    gpus->Wait();
    if (step == 0) std::this_thread::sleep_for(std::chrono::milliseconds(1200));
  }
  EXPECT_THAT(context_.Download<double>(total_), ElementsAre(4));
}

TEST_F(CudaNcclTest, AStalledRankEndsInTheTimeoutAndNothingIsUsedAfterwards) {
  BesideAStalledRank([&](std::unique_ptr<Communicator>& gpus) {
    gpus->AllReduce(total_);
    EXPECT_THAT(context_.Download<double>(context_.Upload<double>({7})), ElementsAre(7));
    ranks_.set_timeout(kShortTimeout);
    EXPECT_THAT([&] { gpus->Wait(); }, FailsWith("stalled or died", "--rank-timeout"));
    EXPECT_THAT([&] { gpus->AllReduce(total_); }, FailsWith("stalled or died"));
    EXPECT_THAT([&] { gpus->Wait(); }, FailsWith("stalled or died"));
  });
}

TEST_F(CudaNcclTest, TheTimeoutFreesAHostThatIsBlockedInTheRuntime) {
  BesideAStalledRank([&](std::unique_ptr<Communicator>& gpus) {
    ranks_.set_timeout(kShortTimeout);
    gpus->AllReduce(total_);
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);  // As loading a kernel may do.
    EXPECT_THAT([&] { gpus->Wait(); }, FailsWith("stalled or died"));
  });
}

TEST_F(CudaNcclTest, AnAsyncErrorEndsTheWait) {
  BesideAStalledRank([&](std::unique_ptr<Communicator>& gpus) {
    gpus->AllReduce(total_);
    const ScopedNccl broken({.async_error = ncclRemoteError});
    EXPECT_THAT([&] { gpus->Wait(); }, FailsWith("exchange data: a remote error", "NCCL_DEBUG"));
    EXPECT_EQ(CurrentNcclCounts().aborted, 1);
  });
}

TEST_F(CudaNcclTest, AbortingLetsMemoryBeFreed) {
  BesideAStalledRank([&](std::unique_ptr<Communicator>& gpus) {
    const Buffer memory = backend_->Allocate(sizeof(double));
    gpus->AllReduce(Matrix::Dense(memory.get(), DType::kF64, 1, 1));
    gpus->Abort();
  });
}

TEST_F(CudaNcclTest, EndingWithWorkUnderWayAborts) {
  BesideAStalledRank([&](std::unique_ptr<Communicator>& gpus) { gpus->AllReduce(total_); });
}

TEST_F(CudaNcclTest, EndingByAnExceptionAborts) {
  BesideAStalledRank([&](std::unique_ptr<Communicator>& gpus) {
    const auto fail = [&] {
      const std::unique_ptr<Communicator> local = std::move(gpus);
      Fail("the disk is full");
    };
    EXPECT_THAT(fail, FailsWith("disk"));
  });
}

TEST_F(CudaNcclTest, AnOrderlyEndWaitsNoLongerThanTheTimeout) {
  BesideAStalledRank(
      [&](std::unique_ptr<Communicator>& /*gpus*/) { ranks_.set_timeout(kShortTimeout); });
}

TEST_F(CudaNcclTest, RanksWhoseCallsDifferFail) {
  const std::unique_ptr<Communicator> gpus = Connect();
  const Shard shards[] = {{.matrix = total_, .owner = rank_}};
  gpus->Broadcast(shards);
  EXPECT_THAT([&] { gpus->Wait(); }, FailsWith("calls differ", "root 0", "root 1"));
}

TEST_F(CudaNcclTest, RefusesWhatTheContractRulesOut) {
  const std::unique_ptr<Communicator> gpus = Connect();
  const Matrix values = context_.Allocate(DType::kF32, 2, 3);
  EXPECT_THAT([&] { gpus->AllReduce(values); }, FailsWith("fp64"));
  EXPECT_THAT([&] { gpus->Reduce({{{total_, 0}}}); }, FailsWith("fp32"));
  EXPECT_THAT([&] { gpus->Broadcast({{{values.Cols(0, 2), 0}}}); }, FailsWith("dense"));
  EXPECT_THAT([&] { gpus->Broadcast({{{values, 2}}}); }, FailsWith("no such root"));
}

// Only its version and its messages work without a GPU.
TEST(CudaRealNcclTest, HasEveryFunctionThatWeCall) {
  try {
    const cuda::NcclLibrary library = cuda::OpenNcclLibrary(cuda::kNcclFile);
    int version = 0;
    EXPECT_EQ(library.get_version(&version), ncclSuccess);
    EXPECT_GE(version, NCCL_VERSION(2, 14, 0));
    EXPECT_NE(library.last_error(nullptr), nullptr);
  } catch (const Error& error) {
    ASSERT_THAT(error.what(), ::testing::HasSubstr("NCCL is missing"));
    GTEST_SKIP() << error.what();
  }
}

}  // namespace
}  // namespace lapidary::testing
