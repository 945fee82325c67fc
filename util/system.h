#pragma once

#include <cstdint>

namespace lapidary {

// The CPUs that this process may use, within its affinity mask and its control group's quota.
int AvailableCpus();
// Equal for processes that may run on the same CPUs of the same host.
uint64_t CpuSetFingerprint();

// The bytes that can still be allocated without swapping or passing the control group's limit.
int64_t AvailableHostMemory();

// The most memory that this process has held.
int64_t PeakHostMemory();

}  // namespace lapidary
