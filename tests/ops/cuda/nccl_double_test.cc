// The double itself must notice each misuse. Here one process plays every rank, each on its own
// host.

#include "tests/support/cuda/nccl_double.h"

#include <cstdlib>

#include "ops/cuda/nccl_library.h"
#include "ops/cuda/resources.h"
#include "tests/support/cuda/emulator.h"
#include "tests/support/cuda/nccl_group.h"
#include "tests/support/matchers.h"

namespace lapidary::testing {
namespace {

using emulator::Collective;
using enum Collective::Kind;

class CudaNcclDoubleTest : public ::testing::Test {
 protected:
  CudaNcclDoubleTest() {
    ncclUniqueId id{};
    nccl_.get_unique_id(&id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    for (const int rank : {0, 1}) {
      setenv("NCCL_HOSTID", rank == 0 ? "first" : "second", 1);
      EXPECT_EQ(nccl_.init(&ranks_[rank], 2, id, rank, &config), ncclInProgress);
    }
    unsetenv("NCCL_HOSTID");
    for (ncclComm_t rank : ranks_) Complete(rank);
  }

  void Complete(ncclComm_t rank) const {
    for (const ncclResult_t expected : {ncclInProgress, ncclSuccess}) {
      ncclResult_t status = ncclSuccess;
      nccl_.get_async_error(rank, &status);
      EXPECT_EQ(status, expected);
    }
  }

  ncclResult_t Sum(void* data, size_t count) const {
    nccl_.group_start();
    nccl_.all_reduce(data, data, count, ncclFloat32, ncclSum, ranks_[0], stream_.get());
    return nccl_.group_end();
  }

  bool StreamDrains() const {
    const cuda::Event event = cuda::MakeEvent();
    cudaEventRecord(event.get(), stream_.get());
    for (int query = 0; query < 100; ++query) {
      if (cudaEventQuery(event.get()) == cudaSuccess) return true;
    }
    return false;
  }

  const cuda::NcclLibrary& nccl_ = cuda::LoadNcclLibrary();
  cuda::Stream stream_ = cuda::MakeStream();
  Buffer memory_ = cuda::AllocateDeviceMemory(16);
  ncclComm_t ranks_[2] = {};
};

TEST_F(CudaNcclDoubleTest, AGroupReachesItsStreamLateAndStaysThereUntilAborted) {
  EXPECT_EQ(Sum(memory_.get(), 4), ncclInProgress);
  EXPECT_EQ(Sum(memory_.get(), 4), ncclInvalidArgument);
  EXPECT_EQ(nccl_.finalize(ranks_[0]), ncclInvalidArgument);
  EXPECT_TRUE(StreamDrains());
  Complete(ranks_[0]);
  EXPECT_FALSE(StreamDrains());
  nccl_.abort(ranks_[0]);
  EXPECT_TRUE(StreamDrains());
  EXPECT_THAT([&] { Complete(ranks_[0]); }, FailsWith("has been aborted"));
  EXPECT_THAT([&] { nccl_.abort(ranks_[0]); }, FailsWith("has been aborted"));
}

TEST_F(CudaNcclDoubleTest, RefusesWhatIsNotDeviceMemoryAndAnUnfinishedEnd) {
  float host = 0;
  EXPECT_THAT([&] { Sum(&host, 1); }, FailsWith("device memory"));
  EXPECT_THAT([&] { Sum(memory_.get(), 5); }, FailsWith("device memory"));
  EXPECT_THAT([&] { nccl_.destroy(ranks_[0]); }, FailsWith("finalizing"));
}

TEST(CudaNcclGroupTest, CallsMustMatchInKindCountTypeAndRoot) {
  double data[2] = {};
  const emulator::NcclGroup own = {{{kReduce, data, data, 1, ncclFloat32, 0}}};
  EXPECT_NO_THROW(own.Deliver({own.Pack(), own.Pack()}, 0));
  for (const Collective& call : {Collective{kBroadcast, data, data, 1, ncclFloat32, 0},
                                 {kReduce, data, data, 2, ncclFloat32, 0},
                                 {kReduce, data, data, 1, ncclFloat64, 0},
                                 {kReduce, data, data, 1, ncclFloat32, 1}}) {
    const std::vector packed = {own.Pack(), emulator::NcclGroup{{call}}.Pack()};
    EXPECT_THAT([&] { own.Deliver(packed, 0); }, FailsWith("calls differ"));
  }
}

}  // namespace
}  // namespace lapidary::testing
