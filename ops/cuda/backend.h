#pragma once

#include <memory>

#include "ops/backend.h"
#include "ops/ranks.h"

namespace lapidary {

// Whether this build has the CUDA back end, and a driver that shows it a GPU. Quick where it is not
// so: the program needs no driver or CUDA library to start.
bool HasGpu();

// A visible GPU, in fp32, bf16 and fp16, and fp64 for matmul: number `local_rank`, or the only one
// that a launcher has left this rank. Throws an Error that says what is missing: the back end, the
// driver, a GPU of sm80 or later, code for it, or cuBLASLt.
std::unique_ptr<Backend> MakeCudaBackend(int local_rank = 0);

// Collective: joins each rank's back end from MakeCudaBackend through NCCL. Both arguments must
// outlive the result.
std::unique_ptr<Communicator> ConnectGpus(Backend& backend, Ranks& ranks);

}  // namespace lapidary
