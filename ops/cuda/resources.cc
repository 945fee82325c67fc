#include "ops/cuda/resources.h"

#include <algorithm>
#include <tuple>

#include "ops/cuda/device.h"
#include "util/error.h"

namespace lapidary::cuda {
namespace {

// The runtime does not promise that freeing waits for queued work.
template <cudaError_t (*Free)(void*)>
void FreeWhenIdle(std::byte* memory) {
  std::ignore = cudaDeviceSynchronize();
  std::ignore = Free(memory);
}

}  // namespace

Stream MakeStream() {
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  return {stream, cudaStreamDestroy};
}

Stream MakeUrgentStream() {
  int least = 0;
  int greatest = 0;
  Check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "cudaDeviceGetStreamPriorityRange");
  cudaStream_t stream = nullptr;
  Check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest),
        "cudaStreamCreateWithPriority");
  return {stream, cudaStreamDestroy};
}

Event MakeEvent() {
  cudaEvent_t event = nullptr;
  Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  return {event, cudaEventDestroy};
}

MemoryUse DeviceMemoryUse() {
  size_t free = 0;
  size_t total = 0;
  Check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
  return {.free = static_cast<int64_t>(free), .used = static_cast<int64_t>(total - free)};
}

Buffer AllocateDeviceMemory(int64_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, std::max<int64_t>(bytes, 1));
  if (status == cudaErrorMemoryAllocation) {
    std::ignore = cudaGetLastError();  // Clears it: the device is still usable.
    Fail(
        "the GPU is out of memory: {} more is needed and {} is free. Stop other programs that use "
        "it, or choose a smaller model or micro-batch",
        FormatBytes(bytes), FormatBytes(DeviceMemoryUse().free));
  }
  Check(status, "cudaMalloc");
  return {static_cast<std::byte*>(memory), FreeWhenIdle<cudaFree>};
}

Buffer AllocatePinnedMemory(int64_t bytes) {
  void* memory = nullptr;
  Check(cudaMallocHost(&memory, bytes), "cudaMallocHost");
  return {static_cast<std::byte*>(memory), FreeWhenIdle<cudaFreeHost>};
}

}  // namespace lapidary::cuda
