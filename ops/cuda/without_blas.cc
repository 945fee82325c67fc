// Stands in for the files named blas in a build for HIP.

#include "ops/cuda/blas.h"
#include "util/error.h"

namespace lapidary::cuda {

std::unique_ptr<Blas> MakeBlas(const Device& /*device*/) { Fail("this build has no cuBLASLt"); }

}  // namespace lapidary::cuda
