#pragma once

#include <mpi.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "util/stopwatch.h"

namespace lapidary::mpi {

// Non-blocking calls, started in order and a few at a time, since each may take a buffer of its
// own. MPI moves them on only from inside its functions, so a thread keeps calling those.
class Requests {
 public:
  using Start = std::function<void(MPI_Request*)>;

  void Add(Start start);
  // False if none ends within `timeout` seconds of the one before.
  bool Wait(double timeout);
  // From now on, nothing here calls MPI.
  void Abort();

 private:
  // These two need the lock. The second lets go of it for a pause of at least `least_pause`
  // seconds.
  bool pending() const { return !aborted_ && !(queued_.empty() && running_.empty()); }
  void Advance(std::unique_lock<std::mutex>& lock, double least_pause);
  void AdvanceInBackground(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<Start> queued_;
  std::vector<MPI_Request> running_;
  bool aborted_ = false;
  bool awaited_ = false;
  Stopwatch since_news_;
  std::jthread thread_{[this](const std::stop_token& stop) { AdvanceInBackground(stop); }};
};

}  // namespace lapidary::mpi
