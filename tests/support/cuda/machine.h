#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "tests/support/cuda/emulator.h"
#include "tests/support/cuda/kernel.h"
#include "tests/support/cuda/memory.h"
#include "util/error.h"

namespace lapidary::emulator {

using Stream = std::shared_ptr<CUstream_st>;

// The point at which a stream has run its first `tasks`.
struct Mark {
  Stream stream;
  int64_t tasks = 0;
};

struct Task {
  std::function<void()> work;
  std::vector<Mark> after;
  std::function<bool()> attempt;  // In place of `work`. It is done once this returns true.
};

// What a runtime call returns instead of cudaSuccess.
class CallError : public Error {
 public:
  CallError(cudaError_t error, const std::string& message) : Error(message), status(error) {}

  cudaError_t status;
};

// All that the runtime's functions share. Like the back end, it serves one thread at a time.
//
// Work runs as late as the rules allow: when the host waits for it, or for what depends on it, or
// a queue is full. What a stream will wait for then runs as early as they allow, before the
// stream's own earlier work. So a missing event gives wrong data in either direction.
class Machine {
 public:
  static Machine& Get();

  Stream CreateStream(bool blocking);
  void DestroyStream(cudaStream_t handle);
  // Null is the default stream, which is ordered with the blocking ones.
  Stream FindStream(cudaStream_t handle) const;
  Mark Enqueue(cudaStream_t handle, Task task);
  // These return when that much has run, or has been dropped after a fault.
  void RunUntil(const Mark& mark);
  void RunAll();
  // The same, counted.
  void HostWaitsFor(const Mark& mark);
  void HostWaitsForAll();
  void CountHostWait() const;
  // Runs the stream's next task, unless that has to wait for another process.
  void Nudge(const Stream& stream);

  void ThrowAnyFault() const;
  // What to say of `status`, which counts as having reported a fault.
  const char* Explain(cudaError_t status);
  // As in a new process.
  void Restart();

  Hardware hardware;
  int current_gpu = 0;  // All of them share one memory.
  std::set<int> gpus_in_use;
  Memory device_memory;
  Memory pinned_memory;
  std::map<const void*, size_t> raised_shared_bytes;
  uint64_t launches = 0;
  cudaError_t last_error = cudaSuccess;
  std::map<cudaError_t, std::string> messages;  // The latest for each status.

  Counts* counts = nullptr;
  Saboteur saboteur;

 private:
  Machine();
  void Advance(const Mark& mark, bool patient = true);
  // False if the task is still to do.
  bool Attempt(const Task& task);

  std::vector<Stream> streams_;  // The default stream, then the others.
  int64_t tasks_issued_ = 0;
  bool has_fault_ = false;
  bool fault_was_reported_ = false;
};

// Makes `body` a function of the runtime: what it throws becomes a status.
cudaError_t Call(const std::function<void(Machine&)>& body);
// The same for the few functions that make no context on the current GPU.
cudaError_t CallWithoutContext(const std::function<void(Machine&)>& body);

template <typename... Args>
void Expect(bool condition, cudaError_t status, std::format_string<const Args&...> pattern,
            const Args&... arguments) {
  if (!condition) throw CallError(status, Format<Args...>(pattern, arguments...));
}

}  // namespace lapidary::emulator

struct CUstream_st {  // NOLINT(readability-identifier-naming): the runtime's name.
  bool blocking = false;
  std::deque<lapidary::emulator::Task> queue;
  int64_t completed = 0;
  int64_t last_issue = 0;  // Among the tasks of all streams.

  int64_t Issued() const { return completed + std::ssize(queue); }
};
