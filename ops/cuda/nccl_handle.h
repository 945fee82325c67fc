#pragma once

#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <thread>

#include "ops/cuda/nccl_library.h"

namespace lapidary::cuda {

// Owns an NCCL communicator on the current GPU, and ends it on a thread of its own, for two
// reasons:
//
// - Aborting stops the kernels at once, but like destroying, it returns only when the host's other
//   ranks have done so too. A stalled one never does.
// - NCCL's kernels spin until their peers come, and the driver may wait for them when it loads
//   another kernel for its first launch. Then the caller is in no position to notice a deadline.
class NcclHandle {
 public:
  explicit NcclHandle(const NcclLibrary& library);
  ~NcclHandle() { Abort(); }
  NcclHandle(const NcclHandle&) = delete;
  NcclHandle& operator=(const NcclHandle&) = delete;

  // Returns what `call` does, or nothing if the communicator has ended. It cannot end meanwhile.
  // The first call makes it.
  std::optional<ncclResult_t> Use(const std::function<ncclResult_t(ncclComm_t&)>& call);

  // Replaces the deadline at which it is aborted.
  void SetDeadline(double seconds);
  void ClearDeadline();

  // These wait briefly, or for so many seconds, and then leave the thread to itself.
  void Abort() noexcept;
  void Destroy(double patience) noexcept;

 private:
  using Ending = decltype(NcclLibrary::abort);
  struct Shared;

  void End(Ending ending, double patience) noexcept;

  const NcclLibrary& library_;
  std::shared_ptr<Shared> shared_;
  std::future<void> ended_;
  std::thread thread_;
};

}  // namespace lapidary::cuda
