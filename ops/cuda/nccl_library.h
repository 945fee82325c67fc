#pragma once

#include <nccl.h>

namespace lapidary::cuda {

// The functions of NCCL that we call. It is opened only when there are several ranks on GPUs.
struct NcclLibrary {
  decltype(&ncclGetVersion) get_version;
  decltype(&ncclGetErrorString) error_string;
  decltype(&ncclGetLastError) last_error;
  decltype(&ncclGetUniqueId) get_unique_id;
  decltype(&ncclCommInitRankConfig) init;
  decltype(&ncclCommGetAsyncError) get_async_error;
  decltype(&ncclCommFinalize) finalize;
  decltype(&ncclCommDestroy) destroy;
  decltype(&ncclCommAbort) abort;
  decltype(&ncclGroupStart) group_start;
  decltype(&ncclGroupEnd) group_end;
  decltype(&ncclReduce) reduce;
  decltype(&ncclBroadcast) broadcast;
  decltype(&ncclAllReduce) all_reduce;
};

inline constexpr const char* kNcclFile = "libnccl.so.2";

// Opens `file` wherever the dynamic linker finds it, or else beside the header that this was built
// with. Throws an Error that says how to get it.
NcclLibrary OpenNcclLibrary(const char* file);

// The library that the communicator uses. The tests' emulator defines this too.
const NcclLibrary& LoadNcclLibrary();

}  // namespace lapidary::cuda
