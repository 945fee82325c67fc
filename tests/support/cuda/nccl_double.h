#pragma once

#include <nccl.h>

#include <cstdint>

// A strict stand-in for NCCL, behind LoadNcclLibrary(). Ranks are processes, which exchange their
// data through a temporary folder that the unique id names. It takes the worst that NCCL may do:
//
// - Joining, a group and finalizing are all still in progress at the first poll, and a group is not
//   on its stream until then.
// - A rank that never comes is never reported: the work stays pending until it is aborted.
// - Aborting and destroying return only when the host's other ranks have done so too. NCCL_HOSTID
//   names the host.
//
// Where NCCL would crash or go wrong in silence, as on a host pointer or on ranks whose calls
// differ, this throws an Error or faults. Reduce spoils all but the root's copy, as Communicator
// allows.
namespace lapidary::emulator {

struct NcclBehavior {
  bool installed = true;
  int version = NCCL_VERSION_CODE;
  ncclResult_t async_error = ncclSuccess;  // Of every communicator.
};

// Since the last ScopedNccl began.
struct NcclCounts {
  int64_t groups = 0;
  int64_t collectives = 0;
  int64_t destroyed = 0;
  int64_t aborted = 0;
};

class ScopedNccl {
 public:
  explicit ScopedNccl(const NcclBehavior& wanted = {});
  ~ScopedNccl();
  ScopedNccl(const ScopedNccl&) = delete;
  ScopedNccl& operator=(const ScopedNccl&) = delete;

 private:
  NcclBehavior previous_;
};

NcclCounts CurrentNcclCounts();

}  // namespace lapidary::emulator
