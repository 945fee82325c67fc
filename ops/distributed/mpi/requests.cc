#include "ops/distributed/mpi/requests.h"

#include <chrono>
#include <utility>

namespace lapidary::mpi {

void Requests::Add(Start start) {
  const std::scoped_lock lock(mutex_);
  if (!pending()) since_news_.Restart();
  queued_.push_back(std::move(start));
  added_.notify_one();
}

bool Requests::Wait(double timeout) {
  std::unique_lock lock(mutex_);
  since_news_.Restart();
  awaited_ = true;
  while (pending() && since_news_.Seconds() < timeout) Advance(lock, 0);
  awaited_ = false;
  aborted_ |= pending();
  return !aborted_;
}

void Requests::Abort() {
  const std::scoped_lock lock(mutex_);
  aborted_ = true;
}

void Requests::Advance(std::unique_lock<std::mutex>& lock, double least_pause) {
  constexpr size_t kMostRunning = 8;
  for (; running_.size() < kMostRunning && !queued_.empty(); queued_.pop_front()) {
    queued_.front()(&running_.emplace_back());
  }
  for (MPI_Request& request : running_) {
    int done = 0;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  }
  if (std::erase(running_, MPI_REQUEST_NULL) > 0) {
    since_news_.Restart();
    return;
  }
  // A transfer takes many polls, so only a long silence is a reason to leave the core to others.
  constexpr double kLongSilence = 0.5;
  const double pause = since_news_.Seconds() < kLongSilence ? least_pause : 1e-3;
  lock.unlock();
  if (pause == 0) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(std::chrono::duration<double>(pause));
  }
  lock.lock();
}

void Requests::AdvanceInBackground(const std::stop_token& stop) {
  constexpr double kLeastPause = 2e-4;  // It shares its cores with the backward pass.
  std::unique_lock lock(mutex_);
  while (added_.wait(lock, stop, [&] { return pending() && !awaited_; }) &&
         !stop.stop_requested()) {
    Advance(lock, kLeastPause);
  }
}

}  // namespace lapidary::mpi
