#include "tests/support/cuda/emulator.h"

#include <algorithm>
#include <utility>

#include "tests/support/cuda/machine.h"

namespace lapidary::emulator {
namespace {

// Runs `work` and what it queues, and nothing else, with one of the machine's members set.
template <typename T>
void RunWith(T Machine::* member, T value, const std::function<void()>& work) {
  Machine& machine = Machine::Get();
  machine.RunAll();
  machine.*member = std::move(value);
  try {
    work();
  } catch (...) {
    machine.*member = nullptr;
    throw;
  }
  const cudaError_t status = Call(&Machine::RunAll);
  machine.*member = nullptr;
  Require(status == cudaSuccess, "{}", machine.Explain(status));
}

}  // namespace

ScopedHardware::ScopedHardware(const Hardware& hardware) : previous_(CurrentHardware()) {
  Machine::Get().Restart();
  Machine::Get().hardware = hardware;
}

// NOLINTNEXTLINE(bugprone-exception-escape): the machine exists by now, so Get cannot throw.
ScopedHardware::~ScopedHardware() {
  Machine::Get().Restart();
  Machine::Get().hardware = previous_;
}

const Hardware& CurrentHardware() { return Machine::Get().hardware; }

const std::set<int>& GpusInUse() { return Machine::Get().gpus_in_use; }

Counts Count(const std::function<void()>& work) {
  Counts counts;
  RunWith(&Machine::counts, &counts, work);
  return counts;
}

const char* Name(Instruction instruction) {
  constexpr const char* kNames[] = {"SyncBlock", "SyncWarp",     "WaitForCopies", "LoadMatrices",
                                    "Mma",       "PermuteBytes", "Shuffle",       "exit"};
  return kNames[static_cast<int>(instruction)];
}

std::vector<Mutation> PossibleMutations(const std::function<void()>& work) {
  std::vector<Mutation> mutations;
  const auto note = [&](const Mutation& mutation) {
    if (std::ranges::count(mutations, mutation) == 0) mutations.push_back(mutation);
    return false;
  };
  RunWith<Saboteur>(&Machine::saboteur, note, work);
  return mutations;
}

void WithMutation(const Mutation& mutation, const std::function<void()>& work) {
  RunWith<Saboteur>(
      &Machine::saboteur, [&](const Mutation& other) { return other == mutation; }, work);
}

void Enqueue(CUstream_st* stream, std::function<void()> work) {
  Machine::Get().Enqueue(stream, {.work = std::move(work)});
}

void EnqueueAttempts(CUstream_st* stream, std::function<bool()> attempt) {
  Machine::Get().Enqueue(stream, {.attempt = std::move(attempt)});
}

bool IsDeviceMemory(const void* address, size_t bytes) {
  return Machine::Get().device_memory.Contains(address, bytes);
}

}  // namespace lapidary::emulator
