#include "ops/cuda/nccl_library.h"

namespace lapidary::cuda {

const NcclLibrary& LoadNcclLibrary() {
  static const NcclLibrary library = OpenNcclLibrary(kNcclFile);
  return library;
}

}  // namespace lapidary::cuda
