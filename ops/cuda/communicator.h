#pragma once

#include <memory>

#include "ops/cuda/runtime.h"
#include "ops/distributed/process_group.h"

namespace lapidary::cuda {

// ConnectGpus, for the current GPU and the stream that its ops run on.
std::unique_ptr<Communicator> Connect(cudaStream_t compute_stream, ProcessGroup& ranks);

}  // namespace lapidary::cuda
