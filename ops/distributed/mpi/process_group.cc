// MPI's own error handler ends the job with a message, so no status is checked here.

#include <dlfcn.h>
#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "ops/distributed/mpi/module.h"
#include "util/error.h"
#include "util/stopwatch.h"

namespace lapidary::mpi {
namespace {

void Expect(bool condition, const char* message) {
  if (!condition) throw Error(message);
}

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
  // Makes a call of another thread's between those of this class, unless that has been aborted.
  void Interleave(const std::function<void()>& call);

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

void Requests::Interleave(const std::function<void()>& call) {
  const std::scoped_lock lock(mutex_);
  if (!aborted_) call();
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

// For the calls that have no form that returns at once.
void WithinTimeout(double timeout, const char* what, const std::function<void()>& call) {
  std::promise<void> done;
  const std::jthread watch([&, ended = done.get_future()] {
    if (ended.wait_for(std::chrono::duration<double>(timeout)) == std::future_status::ready) return;
    std::fprintf(stderr, "lapidary: another rank did not %s within %g s (--rank-timeout)\n", what,
                 timeout);
    std::_Exit(1);
  });
  call();
  done.set_value();
}

// Calls visit(data, count) on runs of at most a million elements.
template <typename Visit>
void ForEachRun(const Matrix& matrix, const Visit& visit) {
  constexpr int64_t kRun = 1 << 20;
  Expect(matrix.dense(), "a collective needs dense rows");
  for (int64_t first = 0; first < matrix.size(); first += kRun) {
    visit(matrix.Address(0, first), static_cast<int>(std::min(kRun, matrix.size() - first)));
  }
}

std::atomic<bool> launcher_is_gone = false;

// Open MPI ends a process a second after it loses its launcher, through a PMIx event handler. One
// for that event alone comes before it. MPIs without PMIx have no such function. The types and
// numbers are those of the PMIx standard, whose headers an MPI need not install.
void HangUpWhenLauncherIsGone() {
  using Reply = void (*)(int, void*, size_t, void*, void*, void*);
  using Handler = void (*)(size_t, int, const void*, void*, size_t, void*, size_t, Reply, void*);
  using Register = int (*)(int*, size_t, void*, size_t, Handler, void*, void*);
  constexpr int kLostConnection = -61;
  constexpr int kActionComplete = -334;
  const auto add = reinterpret_cast<Register>(dlsym(RTLD_DEFAULT, "PMIx_Register_event_handler"));
  if (add == nullptr) return;
  const Handler hang_up = [](size_t, int, const void*, void*, size_t, void*, size_t, Reply reply,
                             void* event) {
    launcher_is_gone = true;
    kill(getpid(), SIGHUP);
    reply(kActionComplete, nullptr, 0, nullptr, nullptr, event);
  };
  int event = kLostConnection;
  add(&event, 1, nullptr, 0, hang_up, nullptr, nullptr);
}

// Once the launcher is gone, or has killed the parent that it took for this rank, nothing else
// would end this process soon after another rank's death. So the ranks then keep meeting, apart
// from their work, and end when one stays away.
void EndIfARankIsGone(const std::stop_token& stop, Requests& requests, MPI_Comm meetings,
                      pid_t parent) {
  constexpr double kPatienceSeconds = 4;
  MPI_Request meeting = MPI_REQUEST_NULL;
  Stopwatch since_met;
  for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    if (getppid() != parent) launcher_is_gone = true;
    int met = 0;
    if (launcher_is_gone) {
      requests.Interleave([&] {
        if (meeting == MPI_REQUEST_NULL) MPI_Ibarrier(meetings, &meeting);
        MPI_Test(&meeting, &met, MPI_STATUS_IGNORE);
      });
    }
    if (met != 0 || !launcher_is_gone) since_met.Restart();
    if (since_met.Seconds() > kPatienceSeconds) std::_Exit(1);
  }
}

class MpiProcessGroup final : public ProcessGroup {
 public:
  MpiProcessGroup(double timeout, ThrowTimeoutOf throw_timeout)
      : timeout_(timeout), throw_timeout_(throw_timeout) {
    const pid_t parent = getppid();
    MPI_Comm meetings = MPI_COMM_NULL;
    WithinTimeout(timeout, "start", [&] {
      MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &thread_support_);
      MPI_Comm_rank(MPI_COMM_WORLD, &rank_info_.rank);
      MPI_Comm_size(MPI_COMM_WORLD, &rank_info_.ranks);
      MPI_Comm host = MPI_COMM_NULL;
      MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
      MPI_Comm_rank(host, &rank_info_.local_rank);
      MPI_Comm_size(host, &rank_info_.local_ranks);
      MPI_Comm_free(&host);
      MPI_Comm_dup(MPI_COMM_WORLD, &meetings);
      MPI_Barrier(
          meetings);  // Connects the ranks while the launcher can still tell where they are.
    });
    HangUpWhenLauncherIsGone();
    watch_ = std::jthread(EndIfARankIsGone, std::ref(requests_), meetings, parent);
  }

  bool allows_threads() const { return thread_support_ >= MPI_THREAD_SERIALIZED; }
  RankInfo rank_info() const override { return rank_info_; }
  double timeout() const override { return timeout_; }

  void AllGatherBytes(std::span<const std::byte> own, std::span<std::byte> all) override {
    const auto count = static_cast<int>(own.size());
    requests_.Add([=](MPI_Request* request) {
      MPI_Iallgather(own.data(), count, MPI_BYTE, all.data(), count, MPI_BYTE, MPI_COMM_WORLD,
                     request);
    });
    Wait();
  }

  void Reduce(std::span<const Shard> shards) override {
    for (const Shard& shard : shards) {
      Expect(shard.matrix.dtype == DType::kF32, "gradients are summed in fp32");
      ForEachRun(shard.matrix, [&](void* data, int count) {
        requests_.Add(
            [=, owner = shard.owner, owns = shard.owner == rank_info_.rank](MPI_Request* request) {
              MPI_Ireduce(owns ? MPI_IN_PLACE : data, owns ? data : nullptr, count, MPI_FLOAT,
                          MPI_SUM, owner, MPI_COMM_WORLD, request);
            });
      });
    }
  }

  void Broadcast(std::span<const Shard> shards) override {
    for (const Shard& shard : shards) {
      ForEachRun(shard.matrix, [&](void* data, int count) {
        const auto bytes = static_cast<int>(count * SizeOf(shard.matrix.dtype));
        requests_.Add([=, owner = shard.owner](MPI_Request* request) {
          MPI_Ibcast(data, bytes, MPI_BYTE, owner, MPI_COMM_WORLD, request);
        });
      });
    }
  }

  void AllReduce(const Matrix& matrix) override {
    Expect(matrix.dtype == DType::kF64, "totals are summed in fp64");
    ForEachRun(matrix, [&](void* data, int count) {
      requests_.Add([=](MPI_Request* request) {
        MPI_Iallreduce(MPI_IN_PLACE, data, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, request);
      });
    });
  }

  void Wait() override {
    if (!requests_.Wait(timeout_)) (this->*throw_timeout_)();
  }
  void Abort() noexcept override { requests_.Abort(); }

 private:
  double timeout_;
  ThrowTimeoutOf throw_timeout_;
  int thread_support_ = MPI_THREAD_SINGLE;
  RankInfo rank_info_;
  Requests requests_;
  std::jthread watch_;
};

std::unique_ptr<MpiProcessGroup> joined;

ProcessGroup& Join(double timeout, ThrowTimeoutOf throw_timeout) {
  Expect(joined == nullptr, "MPI can be started only once");
  joined = std::make_unique<MpiProcessGroup>(timeout, throw_timeout);
  Expect(joined->allows_threads(), "this MPI does not allow MPI_THREAD_SERIALIZED");
  return *joined;
}

void Leave() {
  joined->AllGather(char{});  // The others take a rank that has left for dead.
  joined->Abort();
  if (!launcher_is_gone) WithinTimeout(joined->timeout(), "finish", MPI_Finalize);
  joined.reset();
}

void Abort(int status) {
  joined->Abort();
  MPI_Abort(MPI_COMM_WORLD, status);
}

}  // namespace

const Module kLapidaryMpi = {.join = Join, .leave = Leave, .abort = Abort};

}  // namespace lapidary::mpi
