#include "ops/cuda/nccl_library.h"
#include "ops/cuda/shared_library.h"

namespace lapidary::cuda {

NcclLibrary OpenNcclLibrary(const char* file) {
  const SharedLibrary library("NCCL", file, LAPIDARY_NCCL_LIBRARY_DIR, "NCCL 2.14 or later");
  int version = 0;
  LAPIDARY_FIND(library, ncclGetVersion)(&version);
  library.Announce(version);
  return {.get_version = LAPIDARY_FIND(library, ncclGetVersion),
          .error_string = LAPIDARY_FIND(library, ncclGetErrorString),
          .last_error = LAPIDARY_FIND(library, ncclGetLastError),
          .get_unique_id = LAPIDARY_FIND(library, ncclGetUniqueId),
          .init = LAPIDARY_FIND(library, ncclCommInitRankConfig),
          .get_async_error = LAPIDARY_FIND(library, ncclCommGetAsyncError),
          .finalize = LAPIDARY_FIND(library, ncclCommFinalize),
          .destroy = LAPIDARY_FIND(library, ncclCommDestroy),
          .abort = LAPIDARY_FIND(library, ncclCommAbort),
          .group_start = LAPIDARY_FIND(library, ncclGroupStart),
          .group_end = LAPIDARY_FIND(library, ncclGroupEnd),
          .reduce = LAPIDARY_FIND(library, ncclReduce),
          .broadcast = LAPIDARY_FIND(library, ncclBroadcast),
          .all_reduce = LAPIDARY_FIND(library, ncclAllReduce)};
}

}  // namespace lapidary::cuda
