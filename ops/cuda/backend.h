#pragma once

#include <memory>

#include "ops/backend.h"
#include "ops/distributed/process_group.h"

namespace lapidary {

// The GPUs that the driver shows, without using any. It is 0, quickly, if there is no driver or
// this build lacks the CUDA back end: the program needs no CUDA library to start.
int CountGpus();
inline bool HasGpu() { return CountGpus() > 0; }

// A visible GPU, in fp32, bf16 and fp16, and fp64 for matmul: number `local_rank`, or the only one
// that a launcher has left this rank. Throws an Error that says what is missing: the back end, the
// driver, a GPU of sm75 or later, code for it, or cuBLASLt. In a build for HIP, it is an AMD GPU.
std::unique_ptr<Backend> MakeCudaBackend(int local_rank = 0);

// Collective: joins each rank's back end from MakeCudaBackend through NCCL. Both arguments must
// outlive the result.
std::unique_ptr<Communicator> ConnectGpus(Backend& backend, ProcessGroup& ranks);

}  // namespace lapidary
