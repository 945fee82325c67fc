#include "ops/cuda/runtime.h"

namespace lapidary::cuda {

const Platform& CurrentPlatform() {
#ifdef __HIP_PLATFORM_AMD__
  return kHipPlatform;
#else
  return kCudaPlatform;
#endif
}

}  // namespace lapidary::cuda
