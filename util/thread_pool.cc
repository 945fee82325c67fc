// Decoding runs a few hundred loops of some tens of microseconds for each token, and waking a
// thread takes as long. So a helper spins for a while before it sleeps, and the caller never waits
// for one that has not joined the loop, which keeps the spinning harmless when there are too few
// cores.

#include "util/thread_pool.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "util/job.h"

namespace lapidary {
namespace {

constexpr std::chrono::microseconds kSpinTime(50);

// Returns the first value that `is_ready` accepts.
template <typename IsReady>
uint32_t Await(const std::atomic<uint32_t>& word, const IsReady& is_ready) {
  uint32_t value = word.load();
  const auto end = std::chrono::steady_clock::now() + kSpinTime;
  for (; !is_ready(value); value = word.load()) {
    if (std::chrono::steady_clock::now() < end) {
      hwy::Pause();
    } else {
      word.wait(value);
    }
  }
  return value;
}

// The tasks that a worker starts with. They are consecutive, as their memory often is.
struct alignas(128) Share {
  std::atomic<int64_t> next = 0;
  int64_t end = 0;
};

}  // namespace

struct ThreadPool::Workers {
  explicit Workers(int threads) : shares(threads) {}
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers() {
    ending = true;
    Announce();
  }

  void Announce() {
    ++loops;
    loops.notify_all();
  }

  void Help(int worker) {
    for (uint32_t seen = 0; !ending;) {
      seen = Await(loops, [&](uint32_t loop) { return loop != seen; });
      // Either the caller sees this helper inside, or the helper sees the loop closed.
      ++inside;
      if (is_open) {
        const Job::Scope scope(job);
        Work(worker);
      }
      if (--inside == 0) inside.notify_one();
    }
  }

  // Takes its own share, and then what is left of the others'.
  void Work(int worker) {
    for (size_t turn = 0; turn < shares.size(); ++turn) {
      Share& share = shares[(worker + turn) % shares.size()];
      while (share.next < share.end) {
        const int64_t task = share.next++;
        if (task >= share.end) break;
        try {
          call(body, task, worker);
        } catch (...) {
          const std::scoped_lock lock(mutex);
          if (failure && task > failed_task) continue;
          failed_task = task;
          failure = std::current_exception();
        }
      }
    }
  }

  std::vector<Share> shares;
  Job* job = nullptr;  // The caller's.
  const void* body = nullptr;
  void (*call)(const void*, int64_t, int) = nullptr;
  std::mutex mutex;
  std::exception_ptr failure;
  int64_t failed_task = 0;

  std::atomic<bool> is_open = false;
  std::atomic<bool> ending = false;
  std::atomic<uint32_t> loops = 0;
  std::atomic<uint32_t> inside = 0;
  std::vector<std::jthread> helpers;  // Last, so that they are joined first.
};

ThreadPool::ThreadPool(int threads) : workers_(std::make_unique<Workers>(std::max(threads, 1))) {
  for (int worker = 1; worker < threads; ++worker)
    workers_->helpers.emplace_back(&Workers::Help, workers_.get(), worker);
}

ThreadPool::~ThreadPool() = default;

int ThreadPool::threads() const { return static_cast<int>(workers_->shares.size()); }

void ThreadPool::Run(int64_t tasks, const void* body, void (*call)(const void*, int64_t, int)) {
  if (tasks == 1) {
    call(body, 0, 0);
    return;
  }
  Workers& workers = *workers_;
  workers.job = Job::Current();
  workers.body = body;
  workers.call = call;
  for (int worker = 0; worker < threads(); ++worker) {
    workers.shares[worker].next = tasks * worker / threads();
    workers.shares[worker].end = tasks * (worker + 1) / threads();
  }
  workers.is_open = true;
  workers.Announce();
  workers.Work(0);
  workers.is_open = false;
  Await(workers.inside, [](uint32_t inside) { return inside == 0; });
  if (workers.failure) std::rethrow_exception(std::exchange(workers.failure, nullptr));
}

}  // namespace lapidary
