#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

// A GPU on the host, for tests. It stands behind the CUDA runtime's own functions, so the back end
// runs unchanged. A broken rule is a fault: the call that meets it, or for queued work the next one
// that waits, returns an error whose cudaGetErrorString says what happened. A fault in queued work
// fails every later call, until the last stream is destroyed; if by then nobody has asked what
// happened, the process aborts.
//
// LAPIDARY_EMULATED_GPU chooses the first machine: no-driver, no-gpu, two-gpus, sm and a number,
// gfx90a, wrong-mma, or broken: and what Hardware::broken takes.
struct CUstream_st;  // NOLINT(readability-identifier-naming): the runtime's name.

namespace lapidary::emulator {

struct Hardware {
  bool has_driver = true;
  int driver_version = 99000;  // 1000 major + 10 minor, of the latest CUDA that it supports.
  int gpus = 1;
  int compute_capability = 90;  // Also decides the shared memory that a block may have.
  bool has_kernel_code = true;  // Whether the program was compiled for it,
  int code_capability = compute_capability;  // or for an older one.
  bool is_hip = false;                       // As kGfx90a is.
  int multiprocessors = 4;
  int64_t memory_bytes = int64_t{80} << 30;
  bool wrong_mma = false;  // Swaps neighbouring columns of every product.
  // Sums of fp8 products keep 13 bits of mantissa and drop the rest, as has been measured on Ada.
  bool truncates_fp8_sums = false;
  // Kernels whose names have this in them leave out their last block. With cublasLt, a weight's
  // gradient over more than 128 tokens leaves out the last. With nccl, so does a sum, of the ranks.
  std::string_view broken;
  bool computes = true;  // If not, kernels and products are only counted, at any size.
};

// What a build for HIP runs on: it has no tensor cores or cuBLASLt, and 64 KiB of shared memory.
inline constexpr Hardware kGfx90a = {.code_capability = 0, .is_hip = true};

// Replaces the machine, and clears any fault, for its life. No back end may span its start or end.
class ScopedHardware {
 public:
  explicit ScopedHardware(const Hardware& hardware);
  ~ScopedHardware();
  ScopedHardware(const ScopedHardware&) = delete;
  ScopedHardware& operator=(const ScopedHardware&) = delete;

 private:
  Hardware previous_;
};

const Hardware& CurrentHardware();
// The GPUs on which this process has a context.
const std::set<int>& GpusInUse();

// What one launch did. Bytes are those that threads asked for, before any cache.
struct KernelCounts {
  std::string name;
  int64_t blocks = 0;
  int64_t mma = 0;  // Warp-wide instructions, as are the next three.
  int64_t load_matrices = 0;
  int64_t load_matrices_conflicts = 0;  // Passes over the banks beyond the fewest possible.
  int64_t other_shared_conflicts = 0;   // The same for loads, stores and async copies.
  int64_t bytes_read = 0;
  int64_t bytes_written = 0;
  int64_t bytes_in_16s = 0;  // Of both, those that moved in accesses of 16 bytes.
};

struct Counts {
  std::vector<KernelCounts> kernels;  // In the order that they ran.
  int64_t host_waits = 0;             // Calls that can block the host until the device catches up.
  int64_t allocations = 0;
};

// Runs `work`, then all that it left queued, and counts both. Throws an Error for a fault.
Counts Count(const std::function<void()>& work);

enum class Instruction : uint8_t {
  kSyncBlock,
  kSyncWarp,
  kWaitForCopies,
  kLoadMatrices,
  kMma,
  kPermuteBytes,
  kShuffle,
  kExit
};
const char* Name(Instruction instruction);

// A mistake at one call in one kernel: a barrier or wait is left out, LoadMatrices transposes the
// other way, Mma swaps two of a's registers, or PermuteBytes takes the bytes' neighbours.
struct Mutation {
  std::string kernel;
  Instruction instruction = Instruction::kSyncBlock;
  std::string site;
  // Tells apart the uses of a helper: its template arguments and, for a barrier or wait, those of
  // the helper that ran the latest Mma.
  std::string context;

  bool operator==(const Mutation&) const = default;
};

// One for each such call that `work` reaches.
std::vector<Mutation> PossibleMutations(const std::function<void()>& work);
// Runs `work`, then all that it left queued, as if the kernel had that mistake.
void WithMutation(const Mutation& mutation, const std::function<void()>& work);

// For the doubles of other libraries. `work` runs in the stream's order, when it may touch device
// memory. It reports a fault by throwing an Error.
void Enqueue(CUstream_st* stream, std::function<void()> work);
// The same for work that needs another process. It holds up its stream, and a host that waits for
// that, until an attempt returns true.
void EnqueueAttempts(CUstream_st* stream, std::function<bool()> attempt);
// Whether the bytes lie within one device allocation.
bool IsDeviceMemory(const void* address, size_t bytes);

}  // namespace lapidary::emulator
