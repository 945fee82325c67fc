// Each rule that kernels must keep: a kernel that breaks it, and its correct twin.

#include <set>

#include "tests/ops/cuda/probe.h"

namespace lapidary::cuda {
namespace {

using testing::DeviceBytes;
using testing::ExpectFault;
using testing::ExpectNoFault;
using testing::FailsWith;
using testing::RunProbe;
using testing::Sixteen;

using Barrier = std::function<void()>;

void None() {}
void Warp() { SyncWarp(); }
void Block() { SyncBlock(); }
void Shuffled() { ShuffleXor(0, 1); }
void Multiplied() {
  float c[4] = {};
  Mma<Bf16>(c, {}, 0, 0);
}

uint32_t Row(int thread) { return 16 * thread; }

void FillShared() {
  StoreShared(Row(ThreadIndex()), Sixteen{});
  SyncBlock();
}

TEST(CudaEmulatorFaultTest, NamesTheKernelBlockThreadAndSite) {
  const auto body = [] {
    if (BlockX() == 2 && BlockY() == 1 && BlockZ() == 0 && ThreadIndex() == 37) LoadShared<int>(2);
  };
  EXPECT_THAT([&] { RunProbe(body, {.grid = {3, 2, 2}}); },
              FailsWith("Probe<64>, block (2, 1, 0), thread 37: emulator_faults_test.cc:"));
}

TEST(CudaEmulatorFaultTest, SharedAccessesAreAlignedAndWithinTheLaunchsBytes) {
  const auto store = [](uint32_t offset) {
    return [=] {
      if (ThreadIndex() == 0) StoreShared(offset, 1.0);
    };
  };
  ExpectNoFault(store(4088));
  ExpectFault(store(4084), "misaligned");
  ExpectFault(store(4096), "outside the launch's 4096 bytes");
  ExpectFault(store(-8), "outside the launch's 4096 bytes");
  ExpectFault(
      [] {
        FillShared();
        uint32_t registers[4];
        LoadMatrices<false>(registers, ThreadIndex() == 5 ? 8 : 0);
      },
      "misaligned");
}

TEST(CudaEmulatorFaultTest, ABlockReadsOnlySharedBytesThatItHasWritten) {
  const auto read = [](auto value) {
    return [] {
      StoreShared(Row(ThreadIndex()), Bf16{});
      LoadShared<decltype(value)>(Row(ThreadIndex()));
    };
  };
  ExpectNoFault(read(Bf16{}));
  ExpectFault(read(0.0F), "has not written");

  int started = 0;
  const auto read_leftovers = [&] {
    if (ThreadIndex() != 0) return;
    if (started++ == 0) StoreShared(0, 1);
    LoadShared<int>(0);
  };
  EXPECT_THAT([&] { RunProbe(read_leftovers, {.grid = {2}}); }, FailsWith("has not written"));
}

TEST(CudaEmulatorFaultTest, GlobalAccessesAreAlignedAndWithinADeviceAllocation) {
  const DeviceBytes memory(40);
  Sixteen host{};
  const std::vector<std::function<void(Sixteen*)>> accesses = {
      [](Sixteen* address) { LoadGlobal(address); },
      [](Sixteen* address) { StoreGlobal(address, {}); },
      [](Sixteen* address) {
        CopyAsync(Row(ThreadIndex()), address, true);
        CommitCopies();
        WaitForCopies<0>();
      }};
  for (const auto& access : accesses) {
    ExpectNoFault([&] { access(memory.At<Sixteen>(16)); });
    ExpectFault([&] { access(memory.At<Sixteen>(8)); }, "misaligned");
    ExpectFault([&] { access(memory.At<Sixteen>(32)); }, "outside every device allocation");
    ExpectFault([&] { access(memory.At<Sixteen>() - 1); }, "outside every device allocation");
    ExpectFault([&] { access(&host); }, "outside every device allocation");
  }
}

TEST(CudaEmulatorFaultTest, AWholeWarpReachesTheSameCall) {
  for (const Barrier& instruction : std::vector<Barrier>{Warp, Shuffled, Multiplied}) {
    ExpectNoFault([&] { (ThreadIndex() < 32 ? instruction : None)(); });
    ExpectFault([&] { (ThreadIndex() != 9 ? instruction : None)(); }, "divergence.*has exited");
    ExpectFault([&] { (ThreadIndex() != 9 ? instruction : Block)(); }, "divergence.*SyncBlock");
  }
  const auto elsewhere = [] { ShuffleXor(0, 1); };
  ExpectFault([&] { ThreadIndex() % 2 == 0 ? Shuffled() : elsewhere(); }, "Shuffle.*Shuffle");
}

TEST(CudaEmulatorFaultTest, AWholeBlockReachesTheSameBarrier) {
  ExpectNoFault(Block);
  ExpectFault([] { (ThreadIndex() < 32 ? Block : None)(); }, "divergence.*has exited");
  ExpectFault([] { (ThreadIndex() < 32 ? Block : FillShared)(); }, "SyncBlock.*SyncBlock");
}

// Thread 0 makes one access and thread `other` the next, with `barrier` between them.
Barrier Pair(const Barrier& first, const Barrier& barrier, int other, const Barrier& second) {
  return [=] {
    FillShared();
    if (ThreadIndex() == 0) first();
    barrier();
    if (ThreadIndex() == other) second();
  };
}

TEST(CudaEmulatorFaultTest, FindsEveryKindOfRaceInAnyOrder) {
  const Barrier read = [] { LoadShared<Sixteen>(0); };
  const Barrier write = [] { StoreShared(0, Sixteen{}); };
  const Barrier read_part = [] { LoadShared<Bf16>(14); };
  const Barrier write_part = [] { StoreShared(12, 1); };
  const std::vector<std::pair<Barrier, Barrier>> hazards = {
      {write, read},      {read, write},      {write, write},     {write, read_part},
      {read_part, write}, {write_part, read}, {read, write_part}, {write_part, read_part}};
  for (const auto& [first, second] : hazards) {
    ExpectNoFault(Pair(first, None, 0, second));
    ExpectNoFault(Pair(first, Warp, 1, second));
    ExpectNoFault(Pair(first, Block, 32, second));
    ExpectFault(Pair(first, None, 1, second), "a race");
    ExpectFault(Pair(first, Shuffled, 1, second), "a race");
    ExpectFault(Pair(first, Multiplied, 1, second), "a race");
    ExpectFault(Pair(first, Warp, 32, second), "a race");
  }
  ExpectNoFault(Pair(read, None, 32, read));
  ExpectNoFault([] { StoreShared(2 * ThreadIndex(), Bf16{}); });
}

TEST(CudaEmulatorFaultTest, AWriteRacesWithEveryReaderAndNotOnlyTheLast) {
  const auto body = [](int readers, const Barrier& barrier) {
    return [=] {
      FillShared();
      if (ThreadIndex() < readers) LoadShared<int>(0);
      Shuffled();
      if (ThreadIndex() == 0) LoadShared<int>(0);
      barrier();
      if (ThreadIndex() == 0) StoreShared(0, 1);
    };
  };
  ExpectFault(body(32, None), "a race");
  ExpectNoFault(body(32, Warp));
  ExpectFault(body(33, Warp), "a race");
  ExpectNoFault(body(33, Block));
}

TEST(CudaEmulatorFaultTest, LoadMatricesReadsForTheWholeWarpAndOrdersNothing) {
  const auto body = [](const Barrier& before, const Barrier& after) {
    return [=] {
      StoreShared(Row(ThreadIndex()), Sixteen{});
      before();
      uint32_t registers[4];
      LoadMatrices<false>(registers, Row(ThreadIndex()));
      after();
      StoreShared(Row(ThreadIndex()), Sixteen{});
    };
  };
  ExpectNoFault(body(Warp, Warp));
  ExpectFault(body(None, Warp), "a race");
  ExpectFault(body(Warp, None), "a race");
}

// Each thread copies zeros to its row, from an address that must not be read.
Barrier CopyThen(const std::vector<Barrier>& steps) {
  return [=] {
    FillShared();
    CopyAsync(Row(ThreadIndex()), nullptr, false);
    for (const Barrier& step : steps) step();
  };
}

TEST(CudaEmulatorFaultTest, ACopyLandsAtItsOwnThreadsWait) {
  const Barrier commit = CommitCopies;
  const Barrier wait = [] { WaitForCopies<0>(); };
  const Barrier wait_but_one = [] { WaitForCopies<1>(); };
  const Barrier read_own = [] { LoadShared<int>(Row(ThreadIndex())); };
  const Barrier read_other = [] { LoadShared<int>(Row(ThreadIndex() ^ 32)); };
  const Barrier write_own = [] { StoreShared(Row(ThreadIndex()), 1); };
  ExpectNoFault(CopyThen({commit, wait, read_own}));
  ExpectNoFault(CopyThen({commit, commit, wait_but_one, read_own}));
  ExpectNoFault(CopyThen({commit, wait, Block, read_other}));
  ExpectFault(CopyThen({commit, Block, read_own, wait}), "a copy is in flight");
  ExpectFault(CopyThen({commit, write_own, wait}), "a copy is in flight");
  ExpectFault(CopyThen({wait, read_own, commit, wait}), "a copy is in flight");
  ExpectFault(CopyThen({commit, wait_but_one, read_own, wait}), "a copy is in flight");
  ExpectFault(CopyThen({commit, Block, wait, read_other}), "a copy is in flight|a race");
  ExpectFault(CopyThen({commit, wait, Shuffled, [] { LoadShared<int>(Row(ThreadIndex() ^ 1)); }}),
              "a race");
  ExpectFault(CopyThen({commit}), "exited with 1 copies in flight");
}

TEST(CudaEmulatorFaultTest, ACopyRacesWithEarlierReadsFromItsStart) {
  const auto body = [](const Barrier& barrier) {
    return [=] {
      FillShared();
      LoadShared<int>(Row(ThreadIndex() ^ 1));
      barrier();
      CopyAsync(Row(ThreadIndex()), nullptr, false);
      CommitCopies();
      SyncBlock();
      WaitForCopies<0>();
    };
  };
  ExpectNoFault(body(Warp));
  ExpectFault(body(Shuffled), "a race");
}

TEST(CudaEmulatorFaultTest, RunsEachThreadOnceInAnOrderThatVariesByLaunch) {
  const auto order = [](int earlier_launches) {
    std::vector<int> threads;
    const auto body = [&] {
      const int block = (BlockZ() * 2 + BlockY()) * GridWidth() + BlockX();
      threads.push_back(block * 1024 + ThreadIndex());
    };
    RunProbe<1024>(body, {.grid = {3, 2, 2}, .earlier_launches = earlier_launches});
    return threads;
  };
  const std::vector<int> first = order(0);
  const std::set<int> distinct(first.begin(), first.end());
  EXPECT_EQ(first.size(), 12 * 1024);
  EXPECT_EQ(distinct.size(), first.size());
  EXPECT_EQ(*distinct.rbegin(), 12 * 1024 - 1);
  EXPECT_TRUE(order(0) == first);
  EXPECT_FALSE(order(1) == first);
}

TEST(CudaEmulatorFaultTest, TensorCoresThatTheGpuLacks) {
  float c[4] = {};
  const uint32_t a[4] = {};
  ExpectFault([&] { cuda::MmaFp8<cuda::E4m3, cuda::E4m3>(c, a, 0, 0); },
              "tensor cores that this GPU lacks");
  const emulator::ScopedHardware hardware({.compute_capability = 75});
  ExpectFault([&] { cuda::Mma<cuda::Bf16>(c, a, 0, 0); }, "tensor cores that this GPU lacks");
}

}  // namespace
}  // namespace lapidary::cuda
