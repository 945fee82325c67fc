// Stands in for the files named nccl_ where the toolkit lacks NCCL.

#include "ops/cuda/communicator.h"
#include "util/error.h"

namespace lapidary::cuda {

std::unique_ptr<Communicator> Connect(cudaStream_t /*compute_stream*/, ProcessGroup& /*ranks*/) {
  Fail(
      "NCCL is missing from this build, so it can use only one GPU: install NCCL with its header "
      "nccl.h (libnccl-dev or libnccl-devel), remove the build folder, and build again");
}

}  // namespace lapidary::cuda
