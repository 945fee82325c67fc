// The runtime's functions for streams and events.

#include <chrono>
#include <optional>

#include "tests/support/cuda/machine.h"

using lapidary::emulator::Call;
using lapidary::emulator::Expect;
using lapidary::emulator::Machine;
using lapidary::emulator::Mark;

struct CUevent_st {  // NOLINT(readability-identifier-naming): the runtime's name.
  using Time = std::chrono::steady_clock::time_point;

  bool is_timed = false;
  // Of its latest record.
  std::optional<Mark> mark;
  std::shared_ptr<Time> time;

  bool IsPending() const { return mark && mark->stream->completed < mark->tasks; }
};

namespace {

std::map<cudaEvent_t, std::unique_ptr<CUevent_st>>& Events() {
  static auto& events = *new std::map<cudaEvent_t, std::unique_ptr<CUevent_st>>();
  return events;
}

CUevent_st& FindEvent(cudaEvent_t handle) {
  Expect(Events().contains(handle), cudaErrorInvalidResourceHandle, "there is no such event");
  return *handle;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return Call([&](Machine& machine) {
    machine.ThrowAnyFault();
    *stream = machine.CreateStream((flags & cudaStreamNonBlocking) == 0).get();
  });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return Call([&](Machine& /*machine*/) {
    *least = 0;
    *greatest = -5;
  });
}

// A priority promises no order.
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return Call([&](Machine& machine) { machine.DestroyStream(stream); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return Call([&](Machine& machine) { machine.HostWaitsFor(machine.Enqueue(stream, {})); });
}

cudaError_t cudaDeviceSynchronize() { return Call(&Machine::HostWaitsForAll); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return Call([&](Machine& machine) {
    if (FindEvent(event).IsPending()) machine.Enqueue(stream, {.after = {*event->mark}});
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return Call([&](Machine& machine) {
    machine.ThrowAnyFault();
    auto owner = std::make_unique<CUevent_st>();
    owner->is_timed = (flags & cudaEventDisableTiming) == 0;
    *event = owner.get();
    Events()[*event] = std::move(owner);
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return Call([&](Machine& /*machine*/) { Events().erase(&FindEvent(event)); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Call([&](Machine& machine) {
    FindEvent(event).time = std::make_shared<CUevent_st::Time>();
    event->mark = machine.Enqueue(
        stream, {.work = [time = event->time] { *time = std::chrono::steady_clock::now(); }});
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return Call([&](Machine& machine) {
    if (FindEvent(event).mark) machine.HostWaitsFor(*event->mark);
  });
}

// Pending work runs only once the host has been told that it is not ready.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  return Call([&](Machine& machine) {
    if (!FindEvent(event).IsPending()) return;
    machine.Nudge(event->mark->stream);
    Expect(false, cudaErrorNotReady, "the event is still queued");
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return Call([&](Machine& /*machine*/) {
    for (cudaEvent_t event : {start, end}) {
      Expect(FindEvent(event).is_timed && event->mark, cudaErrorInvalidResourceHandle,
             "the event has no timing, or was never recorded");
      Expect(!event->IsPending(), cudaErrorNotReady, "the event is still queued");
    }
    *milliseconds = std::chrono::duration<float, std::milli>(*end->time - *start->time).count();
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
