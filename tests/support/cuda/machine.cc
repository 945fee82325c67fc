#include "tests/support/cuda/machine.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ranges>
#include <string_view>
#include <thread>
#include <utility>

#include "util/stopwatch.h"

namespace lapidary::emulator {
namespace {

constexpr cudaError_t kFault = cudaErrorLaunchFailure;
constexpr double kLongestBlock = 20;  // In seconds.

Hardware HardwareFromEnvironment() {
  const char* const variable = std::getenv("LAPIDARY_EMULATED_GPU");
  const std::string_view name = variable != nullptr ? variable : "";
  if (name.empty()) return {};
  if (name == "no-driver") return {.has_driver = false};
  if (name == "no-gpu") return {.gpus = 0};
  if (name == "two-gpus") return {.gpus = 2};
  if (name.starts_with("sm") && name.size() > 2 &&
      name.find_first_not_of("0123456789", 2) == std::string_view::npos)
    return {.compute_capability = std::stoi(std::string(name.substr(2)))};
  if (name == "gfx90a") return kGfx90a;
  if (name.starts_with("broken:")) return {.gpus = 2, .broken = name.substr(name.find(':') + 1)};
  Require(name == "wrong-mma",
          "LAPIDARY_EMULATED_GPU is '{}', but must be an architecture such as sm75 or gfx90a, or a "
          "fault that emulator.h lists",
          name);
  return {.wrong_mma = true};
}

}  // namespace

Machine::Machine() : hardware(HardwareFromEnvironment()) {
  device_memory.SetAccessible(false);
  CreateStream(true);
}

Machine& Machine::Get() {
  static Machine& machine = *new Machine();  // Outlives every back end.
  return machine;
}

Stream Machine::CreateStream(bool blocking) {
  return streams_.emplace_back(std::make_shared<CUstream_st>(CUstream_st{.blocking = blocking}));
}

void Machine::DestroyStream(cudaStream_t handle) {
  Expect(handle != nullptr, cudaErrorInvalidResourceHandle, "the default stream is not destroyed");
  const Stream stream = FindStream(handle);
  RunUntil({stream, stream->Issued()});
  std::erase(streams_, stream);
  if (streams_.size() == 1) Restart();
}

Stream Machine::FindStream(cudaStream_t handle) const {
  if (handle == nullptr) return streams_.front();
  const auto found = std::ranges::find(streams_, handle, &Stream::get);
  Expect(found != streams_.end(), cudaErrorInvalidResourceHandle, "there is no such stream");
  return *found;
}

Mark Machine::Enqueue(cudaStream_t handle, Task task) {
  const Stream stream = FindStream(handle);
  for (const Stream& other : streams_) {
    const bool one_is_default = (stream == streams_.front()) != (other == streams_.front());
    if (one_is_default && stream->blocking && other->blocking && !other->queue.empty()) {
      task.after.push_back({other, other->Issued()});
    }
  }
  stream->queue.push_back(std::move(task));
  stream->last_issue = ++tasks_issued_;
  constexpr int64_t kQueueLength = 1024;
  if (stream->queue.size() > kQueueLength) RunUntil({stream, stream->completed + kQueueLength / 2});
  return {stream, stream->Issued()};
}

void Machine::Advance(const Mark& mark, bool patient) {
  CUstream_st& stream = *mark.stream;
  std::vector<Mark> awaited;
  for (int64_t index = 0; stream.completed + index < mark.tasks; ++index) {
    const std::vector<Mark>& after = stream.queue[index].after;
    awaited.insert(awaited.end(), after.begin(), after.end());
  }
  for (const Mark& other : std::views::reverse(awaited)) Advance(other);

  for (; stream.completed < mark.tasks; ++stream.completed, stream.queue.pop_front()) {
    for (const Stopwatch blocked; !Attempt(stream.queue.front());) {
      if (!patient) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      if (blocked.Seconds() < kLongestBlock) continue;
      has_fault_ = true;
      messages[kFault] = "the host hangs in the runtime, behind work that awaits another process";
    }
  }
}

bool Machine::Attempt(const Task& task) {
  if (has_fault_ || (!task.work && !task.attempt)) return true;
  device_memory.SetAccessible(true);
  try {
    if (task.attempt) return task.attempt();
    task.work();
  } catch (const Error& error) {
    has_fault_ = true;
    messages[kFault] = error.what();
  }
  return true;
}

void Machine::Nudge(const Stream& stream) {
  Advance({stream, stream->completed + 1}, /*patient=*/false);
  device_memory.SetAccessible(false);
}

void Machine::RunUntil(const Mark& mark) {
  Advance(mark);
  device_memory.SetAccessible(false);
}

void Machine::RunAll() {
  std::vector<Stream> newest_first = streams_;
  std::ranges::sort(newest_first, std::greater(), &CUstream_st::last_issue);
  for (const Stream& stream : newest_first) RunUntil({stream, stream->Issued()});
}

void Machine::HostWaitsFor(const Mark& mark) {
  CountHostWait();
  RunUntil(mark);
}

void Machine::HostWaitsForAll() {
  CountHostWait();
  RunAll();
}

void Machine::CountHostWait() const {
  if (counts != nullptr) ++counts->host_waits;
}

void Machine::ThrowAnyFault() const {
  if (has_fault_) throw CallError(kFault, messages.at(kFault));
}

const char* Machine::Explain(cudaError_t status) {
  if (status == kFault) fault_was_reported_ = has_fault_;
  if (status == cudaSuccess) return "no error";
  const auto found = messages.find(status);
  return found != messages.end() ? found->second.c_str() : "an error that no call has returned";
}

void Machine::Restart() {
  RunAll();
  if (has_fault_ && !fault_was_reported_) {
    std::fprintf(stderr, "A fault on the GPU went unnoticed: %s\n", messages[kFault].c_str());
    std::abort();
  }
  has_fault_ = fault_was_reported_ = false;
  last_error = cudaSuccess;
  raised_shared_bytes.clear();
  launches = 0;
  current_gpu = 0;
  gpus_in_use.clear();
}

cudaError_t Call(const std::function<void(Machine&)>& body) {
  return CallWithoutContext([&](Machine& machine) {
    machine.gpus_in_use.insert(machine.current_gpu);
    body(machine);
  });
}

cudaError_t CallWithoutContext(const std::function<void(Machine&)>& body) {
  Machine& machine = Machine::Get();
  try {
    Expect(machine.hardware.has_driver && machine.hardware.driver_version >= CUDART_VERSION,
           cudaErrorInsufficientDriver,
           "CUDA driver version is insufficient for CUDA runtime version");
    Expect(machine.hardware.gpus > 0, cudaErrorNoDevice, "no CUDA-capable device is detected");
    body(machine);
    machine.ThrowAnyFault();
    return cudaSuccess;
  } catch (const CallError& error) {
    machine.messages[error.status] = error.what();
    return machine.last_error = error.status;
  }
}

}  // namespace lapidary::emulator
