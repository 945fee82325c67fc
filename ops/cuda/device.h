#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <span>
#include <string>

#include "ops/cuda/cores.h"
#include "ops/cuda/runtime.h"

namespace lapidary::cuda {

using Workspace = std::span<std::byte>;

class Blas;
class Uploader;

// What an op runs on.
struct Device {
  bool Has(Cores cores) const { return cuda::Has(capability, cores); }

  cudaStream_t stream = nullptr;
  int capability = 0;  // Of the code that runs, which can be older than the GPU: 90 for sm90.
  int multiprocessors = 0;
  int max_shared_bytes = 0;  // For one block, having asked for it.
  int tiling = -1;           // LAPIDARY_TILING, if it is set. See LaunchTiled.
  Blas* blas = nullptr;      // Null on HIP.
  Uploader* uploader = nullptr;
  std::set<std::string>* topics_said = nullptr;
};

// Logs the message, unless one on that topic has been.
void SayOnce(const Device& device, const std::string& topic, const std::string& message);

// In the stream's order, without waiting.
void Upload(const Device& device, std::span<const std::byte> host, std::byte* destination);

// What LaunchJobs needs of a workspace.
inline constexpr int64_t kTableEntryBytes = 512;
constexpr int64_t TableBytes(size_t jobs) {
  return jobs > 1 ? static_cast<int64_t>(jobs) * kTableEntryBytes : 0;
}

// Throws an Error that names the call, unless it succeeded.
void Check(cudaError_t status, const char* call);

// In blocks. One with no blocks launches nothing.
struct Grid {
  int64_t x = 1;
  int64_t y = 1;
  int64_t z = 1;
};

// Queues `entry`, a kernel with one parameter. Kernel files call Launch(), in launch.cuh.
void LaunchEntry(const Device& device, const void* entry, const Grid& grid, int threads,
                 int shared_bytes, const void* parameter);

// For kernel files, which keep util/error.h and its templates away from nvcc.
[[noreturn]] void FailUnsupported(const char* op, const char* reason);

}  // namespace lapidary::cuda
