#include "ops/cuda/nccl_handle.h"

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <utility>

#include "ops/cuda/device.h"

namespace lapidary::cuda {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

struct NcclHandle::Shared {
  // Returns once `ending` is set, after which nobody else touches the communicator.
  void AwaitEnding(Ending when_late) {
    std::unique_lock lock(mutex);
    while (ending == nullptr) {
      if (!deadline) {
        changed.wait(lock);
      } else if (const Clock::time_point until = *deadline; Clock::now() < until) {
        changed.wait_until(lock, until);
      } else {
        ending = when_late;
      }
    }
  }

  void Change(const std::function<void()>& change) {
    const std::scoped_lock lock(mutex);
    change();
    changed.notify_one();
  }

  std::mutex mutex;
  std::condition_variable changed;
  ncclComm_t communicator = nullptr;
  std::optional<Clock::time_point> deadline;
  Ending ending = nullptr;
};

NcclHandle::NcclHandle(const NcclLibrary& library)
    : library_(library), shared_(std::make_shared<Shared>()) {
  int gpu = 0;
  Check(cudaGetDevice(&gpu), "cudaGetDevice");
  std::promise<void> start;
  const std::future<void> started = start.get_future();
  std::packaged_task<void()> watch(
      [gpu, start = std::move(start), shared = shared_, abort = library.abort]() mutable {
        cudaSetDevice(gpu);  // Or NCCL's calls would give this thread a context on GPU 0.
        start.set_value();
        shared->AwaitEnding(abort);
        if (shared->communicator != nullptr) shared->ending(shared->communicator);
      });
  ended_ = watch.get_future();
  thread_ = std::thread(std::move(watch));
  started.wait();
}

std::optional<ncclResult_t> NcclHandle::Use(const std::function<ncclResult_t(ncclComm_t&)>& call) {
  const std::scoped_lock lock(shared_->mutex);
  if (shared_->ending != nullptr) return std::nullopt;
  return call(shared_->communicator);
}

void NcclHandle::SetDeadline(double seconds) {
  shared_->Change([&] {
    shared_->deadline = Clock::now() + std::chrono::ceil<Clock::duration>(Seconds(seconds));
  });
}

void NcclHandle::ClearDeadline() {
  shared_->Change([&] { shared_->deadline.reset(); });
}

void NcclHandle::Abort() noexcept {
  constexpr double kPatience = 2;  // NCCL's own threads look for an abort twice a second.
  End(library_.abort, kPatience);
}

void NcclHandle::Destroy(double patience) noexcept { End(library_.destroy, patience); }

void NcclHandle::End(Ending ending, double patience) noexcept {
  if (!thread_.joinable()) return;
  shared_->Change([&] {
    if (shared_->ending == nullptr) shared_->ending = ending;
  });
  if (ended_.wait_for(Seconds(patience)) == std::future_status::ready) {
    thread_.join();
  } else {
    thread_.detach();
  }
}

}  // namespace lapidary::cuda
