#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>

#include "ops/cuda/runtime.h"
#include "util/host_memory.h"

// Owners of what the CUDA runtime hands out. Releasing never throws, and is safe while queued work
// still uses the thing.
namespace lapidary::cuda {

using Stream = std::unique_ptr<std::remove_pointer_t<cudaStream_t>, cudaError_t (*)(cudaStream_t)>;
using Event = std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, cudaError_t (*)(cudaEvent_t)>;

Stream MakeStream();        // It does not synchronise with the default stream.
Stream MakeUrgentStream();  // The same, and its blocks are scheduled before other streams'.
Event MakeEvent();          // For ordering, not timing.

struct MemoryUse {
  int64_t free = 0;
  int64_t used = 0;  // By every process.
};
MemoryUse DeviceMemoryUse();

// Aligned to 256 bytes and never null. Running out throws, and leaves the device usable.
Buffer AllocateDeviceMemory(int64_t bytes);
Buffer AllocatePinnedMemory(int64_t bytes);

}  // namespace lapidary::cuda
