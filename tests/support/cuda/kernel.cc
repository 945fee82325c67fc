#include "tests/support/cuda/kernel.h"

#include <algorithm>
#include <array>
#include <boost/core/demangle.hpp>
#include <cstring>
#include <utility>
#include <vector>

#include "tests/support/cuda/arithmetic.h"
#include "tests/support/cuda/banks.h"
#include "tests/support/cuda/fibers.h"
#include "tests/support/cuda/shared_memory.h"
#include "util/error.h"
#include "util/random.h"

// A lane runs until it reaches a warp instruction, leaves its operands there and switches to the
// next lane; the last to arrive computes for all. A warp runs until it reaches a block's barrier or
// the kernel's end, and then switches to the next warp. So those who disagree on where to meet are
// found at once, and nothing can deadlock.
namespace lapidary::emulator {
namespace {

using Actor = SharedMemory::Actor;

constexpr int kMaxThreads = 1024;
constexpr uint32_t kCopyBytes = 16;

struct Copy {
  uint32_t offset;
  const void* source;  // Null for zeros.
  int64_t group;
};

struct Thread {
  Fiber fiber;
  int next_lane = 0;  // As the index of a thread, like the next.
  int next_warp = 0;
  std::vector<Copy> copies;  // In flight.
  int64_t closed_groups = 0;
  Site latest_mma;
};

struct Meeting {
  int arrived = 0;
  Instruction instruction = Instruction::kExit;
  Site site;
  int first_thread = 0;
};

// The saboteur's answer, kept for the launch.
struct Verdict {
  Site site;
  const char* after;
  bool sabotaged;
};

// Unwinds the threads that were waiting when another met a fault.
struct Cancelled {};

// One warp runs at a time, so all warps use the same operands. Results are apart from them because
// a lane may leave its next operands before the others have taken their results.
struct State {
  const KernelLaunch* launch = nullptr;
  KernelCounts counts;
  int64_t blocks_started = 0;
  Fiber host;
  std::array<Thread, kMaxThreads> threads;
  Meeting warp_meeting;
  Meeting block_meeting;
  SharedMemory shared;
  AccessLog access_log;
  std::vector<Verdict> verdicts;
  bool has_faulted = false;
  std::string fault;

  std::array<uint64_t, kWarpSize> shuffle_values{};
  std::array<uint64_t, kWarpSize> shuffle_results{};
  WarpAccess matrix_rows = {.bytes = 16, .lanes = 0xFFFFFFFF};
  uint16_t matrices[4][8][8] = {};
  MmaOperands mma{};
  decltype(MmaOperands::c) mma_results{};
};
State state;

int Lane() { return position.thread & (kWarpSize - 1); }
Thread& Self() { return state.threads[position.thread]; }

[[gnu::always_inline]] inline void SwitchTo(Fiber& fiber, int thread) {
  Fiber& self = Self().fiber;
  position.thread = thread;
  self.SwitchTo(fiber);
  if (state.has_faulted) throw Cancelled();
}
[[gnu::always_inline]] inline void SwitchTo(int thread) {
  SwitchTo(state.threads[thread].fiber, thread);
}

std::string DescribeStop(Instruction instruction, Site site) {
  if (instruction == Instruction::kExit) return "has exited";
  return Format("is at {} ({})", Name(instruction), Describe(site));
}

[[noreturn]] void Diverge(const Meeting& meeting, Instruction instruction, Site site) {
  Fail("divergence: it {}, but thread {} {}", DescribeStop(instruction, site), meeting.first_thread,
       DescribeStop(meeting.instruction, meeting.site));
}

// Whether this is the last of `expected` to arrive.
[[gnu::always_inline]] inline bool Arrive(Meeting& meeting, int expected, Instruction instruction,
                                          Site site) {
  if (meeting.arrived == 0) {
    meeting = {0, instruction, site, position.thread};
  } else if (meeting.instruction != instruction || !IsSameSite(meeting.site, site)) {
    Diverge(meeting, instruction, site);
  }
  if (++meeting.arrived < expected) return false;
  meeting.arrived = 0;
  return true;
}

// Returns true at once in the last lane to arrive, and false in the others after that one's turn.
[[gnu::always_inline]] inline bool MeetWarp(Instruction instruction, Site site) {
  if (!Arrive(state.warp_meeting, kWarpSize, instruction, site)) {
    SwitchTo(Self().next_lane);
    return false;
  }
  if (state.launch->count_conflicts) {
    state.counts.other_shared_conflicts += state.access_log.TakeConflicts();
  }
  return true;
}

// The same for the block's threads.
[[gnu::always_inline]] inline bool MeetBlock(Instruction instruction, Site site) {
  if (!MeetWarp(instruction, site)) return false;
  if (Arrive(state.block_meeting, state.launch->threads / kWarpSize, instruction, site))
    return true;
  SwitchTo(Self().next_warp);
  return false;
}

bool StartNextBlock() {
  if (state.blocks_started == state.counts.blocks) return false;
  const KernelLaunch& launch = *state.launch;
  const int64_t block = Random(launch.seed).Shuffled(state.counts.blocks, state.blocks_started++);
  position.block_x = static_cast<int>(block % launch.grid_x);
  position.block_y = static_cast<int>(block / launch.grid_x % launch.grid_y);
  position.block_z = static_cast<int>(block / launch.grid_x / launch.grid_y);
  state.shared.StartBlock();
  return true;
}

// A fiber is the same thread of every block of every launch.
[[noreturn]] void RunThread() {
  while (true) {
    try {
      while (!state.has_faulted) {
        Self().latest_mma = {};
        if (!state.launch->skips_last_block || position.block_x + 1 < position.grid_width)
          state.launch->entry->run(state.launch->parameter);
        Require(Self().copies.empty(), "it has exited with {} copies in flight",
                Self().copies.size());
        if (MeetBlock(Instruction::kExit, Site()) && !StartNextBlock()) SwitchTo(state.host, 0);
      }
    } catch (const Error& error) {
      state.has_faulted = true;
      state.fault = Format("kernel {}, block ({}, {}, {}), thread {}: {}",
                           KernelName(*state.launch->entry), position.block_x, position.block_y,
                           position.block_z, position.thread, error.what());
    } catch (const Cancelled&) {  // NOLINT(bugprone-empty-catch): unwinding was the purpose.
    }
    Self().copies.clear();
    Self().fiber.SwitchTo(state.host);
  }
}

// A random cycle through [0, count), as the successor of each.
std::array<int, kWarpSize> Cycle(int count, const Random& random) {
  std::array<int, kWarpSize> next{};
  for (int i = 0; i < count; ++i) {
    next[i] = i;
    if (i > 0) std::swap(next[i], next[random.Below(i, i)]);
  }
  return next;
}

void Resume(int thread) {
  position.thread = thread;
  state.host.SwitchTo(state.threads[thread].fiber);
}

bool AskSaboteur(Instruction instruction, Site site) {
  const bool orders = instruction < Instruction::kLoadMatrices;
  const char* const after = orders ? Self().latest_mma.function_name() : "";
  for (const Verdict& known : state.verdicts) {
    if (IsSameSite(known.site, site) && known.site.function_name() == site.function_name() &&
        known.after == after) {
      return known.sabotaged;
    }
  }
  const bool sabotaged =
      state.launch->saboteur({.kernel = KernelName(*state.launch->entry),
                              .instruction = instruction,
                              .site = Describe(site),
                              .context = Format("{} after {}", site.function_name(), after)});
  state.verdicts.push_back({site, after, sabotaged});
  return sabotaged;
}
bool IsSabotaged(Instruction instruction, Site site) {
  return state.launch->saboteur && AskSaboteur(instruction, site);
}

[[noreturn]] void GlobalFault(const void* address, uint32_t bytes, const char* verb, Site site,
                              const char* reason) {
  Fail("{} {} {} bytes at {}, {}", Describe(site), verb, bytes, address, reason);
}

inline void CheckGlobal(const void* address, uint32_t bytes, const char* verb, Site site) {
  if ((reinterpret_cast<uintptr_t>(address) & (bytes - 1)) != 0) {
    GlobalFault(address, bytes, verb, site, "which is misaligned");
  }
  if (!state.launch->memory->Contains(address, bytes)) {
    GlobalFault(address, bytes, verb, site, "outside every device allocation");
  }
  if (bytes == 16) state.counts.bytes_in_16s += bytes;
}

void LogShared(uint32_t offset, uint32_t bytes, Site site) {
  if (state.launch->count_conflicts) state.access_log.Add(site, Lane(), offset, bytes);
}

}  // namespace

std::string KernelName(const EntryPoint& entry) {
  std::string name = boost::core::demangle(entry.type->name());
  for (const std::string_view scope : {"lapidary::", "cuda::", "(anonymous namespace)::"}) {
    for (size_t at = 0; (at = name.find(scope, at)) != std::string::npos;) {
      name.erase(at, scope.size());
    }
  }
  return name;
}

KernelCounts RunKernel(const KernelLaunch& launch) {
  state.launch = &launch;
  state.counts = {.blocks = int64_t{launch.grid_x} * launch.grid_y * launch.grid_z};
  state.blocks_started = 0;
  state.warp_meeting = state.block_meeting = {};
  state.access_log = {};
  state.verdicts.clear();
  state.has_faulted = false;
  state.shared.StartLaunch(launch.shared_bytes);
  position.grid_width = launch.grid_x;

  const Random random = Random(launch.seed).Fork("threads");
  const auto next_lane = Cycle(kWarpSize, random.Fork(0));
  const auto next_warp = Cycle(launch.threads / kWarpSize, random.Fork(1));
  for (int index = 0; index < launch.threads; ++index) {
    const int warp = index / kWarpSize;
    const int lane = index % kWarpSize;
    Thread& thread = state.threads[index];
    thread.fiber.Start(RunThread);
    thread.next_lane = warp * kWarpSize + next_lane[lane];
    thread.next_warp = next_warp[warp] * kWarpSize + lane;
  }
  StartNextBlock();
  Resume(static_cast<int>(random.Below(launch.threads, 0)));
  if (state.has_faulted) {
    for (int thread = 0; thread < launch.threads; ++thread) Resume(thread);
    throw Error(state.fault);
  }
  return state.counts;
}

const void* ReadGlobal(const void* address, uint32_t bytes, Site site) {
  CheckGlobal(address, bytes, "reads", site);
  state.counts.bytes_read += bytes;
  return address;
}

void* WriteGlobal(void* address, uint32_t bytes, Site site) {
  CheckGlobal(address, bytes, "writes", site);
  state.counts.bytes_written += bytes;
  return address;
}

const void* ReadShared(uint32_t offset, uint32_t bytes, Site site) {
  LogShared(offset, bytes, site);
  return state.shared.Read(Actor::Thread(position.thread), offset, bytes, site);
}

void* WriteShared(uint32_t offset, uint32_t bytes, Site site) {
  LogShared(offset, bytes, site);
  return state.shared.Write(Actor::Thread(position.thread), offset, bytes, site);
}

void WaitForAllBut(int groups, Site site) {
  if (IsSabotaged(Instruction::kWaitForCopies, site)) return;
  Thread& self = Self();
  auto copy = self.copies.begin();
  for (; copy != self.copies.end() && copy->group < self.closed_groups - groups; ++copy) {
    constexpr std::byte kZeros[kCopyBytes] = {};
    std::memcpy(state.shared.FinishCopy(copy->offset), copy->source ? copy->source : kZeros,
                kCopyBytes);
  }
  self.copies.erase(self.copies.begin(), copy);
}

uint64_t BitsOfLane(uint64_t bits, int lane, Site site) {
  state.shuffle_values[Lane()] = bits;
  if (MeetWarp(Instruction::kShuffle, site)) state.shuffle_results = state.shuffle_values;
  return state.shuffle_results[lane & (kWarpSize - 1)];
}

void LoadFragments(uint32_t* registers, uint32_t offset, bool transposed, Site site) {
  const int lane = Lane();
  state.matrix_rows.offsets[lane] = offset;
  if (MeetWarp(Instruction::kLoadMatrices, site)) {
    const Actor warp = Actor::WarpOf(position.thread);
    for (int row = 0; row < kWarpSize; ++row) {
      std::memcpy(state.matrices[row / 8][row % 8],
                  state.shared.Read(warp, state.matrix_rows.offsets[row], 16, site), 16);
    }
    ++state.counts.load_matrices;
    if (state.launch->count_conflicts) {
      state.counts.load_matrices_conflicts += BankConflicts(state.matrix_rows);
    }
  }
  if (IsSabotaged(Instruction::kLoadMatrices, site)) transposed = !transposed;
  const int64_t g = lane / 4;
  const int64_t t = lane % 4;
  for (const auto& matrix : state.matrices) {
    *registers++ = transposed ? matrix[2 * t][g] | uint32_t{matrix[2 * t + 1][g]} << 16
                              : matrix[g][2 * t] | uint32_t{matrix[g][2 * t + 1]} << 16;
  }
}

void MultiplyFragments(float* c, const uint32_t* a, uint32_t b0, uint32_t b1, MmaTypes types,
                       Site site) {
  const cuda::Cores cores =
      types < MmaTypes::kE4m3 ? cuda::Cores::kTensor : cuda::Cores::kFp8Tensor;
  if (!Has(state.launch->capability, cores))
    Fail("{} needs tensor cores that this GPU lacks", Describe(site));
  const int lane = Lane();
  std::memcpy(state.mma.a[lane].data(), a, sizeof(state.mma.a[lane]));
  std::memcpy(state.mma.c[lane].data(), c, sizeof(state.mma.c[lane]));
  state.mma.b[lane] = {b0, b1};
  Self().latest_mma = site;
  if (MeetWarp(Instruction::kMma, site)) {
    if (IsSabotaged(Instruction::kMma, site)) {
      for (auto& registers : state.mma.a) std::swap(registers[1], registers[2]);
    }
    Multiply(state.mma, types);
    state.mma_results = state.mma.c;
    if (state.launch->wrong_mma) {
      for (auto& registers : state.mma_results) std::swap(registers[0], registers[1]);
    }
    ++state.counts.mma;
  }
  std::memcpy(c, state.mma_results[lane].data(), sizeof(state.mma_results[lane]));
}

}  // namespace lapidary::emulator

namespace lapidary::cuda {

using emulator::Instruction;
using emulator::state;

void SyncBlock(emulator::Site site) {
  if (emulator::IsSabotaged(Instruction::kSyncBlock, site)) return;
  if (emulator::MeetBlock(Instruction::kSyncBlock, site)) state.shared.SyncBlock();
}

void SyncWarp(emulator::Site site) {
  if (emulator::IsSabotaged(Instruction::kSyncWarp, site)) return;
  if (emulator::MeetWarp(Instruction::kSyncWarp, site)) {
    state.shared.SyncWarp(ThreadIndex() / kWarpSize);
  }
}

void CopyAsync(uint32_t offset, const void* source, bool valid, emulator::Site site) {
  using emulator::kCopyBytes;
  emulator::LogShared(offset, kCopyBytes, site);
  state.shared.StartCopy(emulator::Actor::Thread(ThreadIndex()), offset, site);
  emulator::Thread& self = emulator::Self();
  self.copies.push_back({offset, valid ? emulator::ReadGlobal(source, kCopyBytes, site) : nullptr,
                         self.closed_groups});
}

uint32_t PermuteBytes(uint32_t low, uint32_t high, uint32_t selector, emulator::Site site) {
  if (emulator::IsSabotaged(Instruction::kPermuteBytes, site)) selector ^= 0x1111;
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int place = 0; place < 4; ++place)
    result |= (bytes >> (8 * (selector >> (4 * place) & 7)) & 0xFF) << (8 * place);
  return result;
}

void CommitCopies() { ++emulator::Self().closed_groups; }

}  // namespace lapidary::cuda
