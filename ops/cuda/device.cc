#include "ops/cuda/device.h"

#include <limits>

#include "ops/cuda/transfer.h"
#include "util/error.h"
#include "util/log.h"

namespace lapidary::cuda {

void SayOnce(const Device& device, const std::string& topic, const std::string& message) {
  if (device.topics_said->insert(topic).second) Log("{}", message);
}

void Upload(const Device& device, std::span<const std::byte> host, std::byte* destination) {
  device.uploader->Upload(host, destination);
}

void Check(cudaError_t status, const char* call) {
  if (status != cudaSuccess) Fail("{} failed: {}", call, cudaGetErrorString(status));
}

void LaunchEntry(const Device& device, const void* entry, const Grid& grid, int threads,
                 int shared_bytes, const void* parameter) {
  if (grid.x == 0 || grid.y == 0 || grid.z == 0) return;
  constexpr int64_t kMaxHeight = 65535;
  Require(
      grid.x <= std::numeric_limits<int32_t>::max() && grid.y <= kMaxHeight && grid.z <= kMaxHeight,
      "a grid of {} x {} x {} blocks is too large for a GPU", grid.x, grid.y, grid.z);
  constexpr int kSharedBytesUnasked = 48 << 10;
  if (shared_bytes > kSharedBytesUnasked) {
    Check(cudaFuncSetAttribute(entry, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes),
          "cudaFuncSetAttribute");
  }
  void* parameters[] = {const_cast<void*>(parameter)};
  Check(cudaLaunchKernel(entry, dim3(grid.x, grid.y, grid.z), dim3(threads), parameters,
                         shared_bytes, device.stream),
        "cudaLaunchKernel");
}

void FailUnsupported(const char* op, const char* reason) { Fail("{} on CUDA: {}", op, reason); }

}  // namespace lapidary::cuda
