// Stands in for the CUDA back end in a build without it.

#include "ops/cuda/backend.h"
#include "util/error.h"

namespace lapidary {

int CountGpus() { return 0; }

std::unique_ptr<Backend> MakeCudaBackend(int /*local_rank*/) {
  Fail(
      "this build has no CUDA back end: scripts/run compiles it where it finds an NVIDIA GPU and "
      "its driver, or with LAPIDARY_CUDA=1");
}

std::unique_ptr<Communicator> ConnectGpus(Backend& /*backend*/, ProcessGroup& /*ranks*/) {
  Fail("this build has no CUDA back end");
}

}  // namespace lapidary
