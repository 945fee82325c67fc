#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <vector>

#include "ops/cuda/launch.cuh"
#include "ops/cuda/mma.cuh"
#include "tests/support/cuda/emulator.h"
#include "tests/support/matchers.h"

// Small kernels, written as lambdas, for the tests of the emulator itself. They may write to the
// host's variables, which the emulator does not see.
namespace lapidary::testing {

using Sixteen = cuda::Packet<uint32_t, 4>;

template <int kBlockSize>
struct Probe {
  static constexpr int kThreads = kBlockSize;
  static constexpr int kMinBlocks = 1;
  void Run() const { (*body)(); }

  const std::function<void()>* body;
};

class DeviceBytes {
 public:
  explicit DeviceBytes(size_t bytes) { cuda::Check(cudaMalloc(&address_, bytes), "cudaMalloc"); }
  ~DeviceBytes() { cudaFree(address_); }
  DeviceBytes(const DeviceBytes&) = delete;
  DeviceBytes& operator=(const DeviceBytes&) = delete;

  template <typename T = int>
  T* At(size_t offset = 0) const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(address_) + offset);
  }

 private:
  void* address_ = nullptr;
};

struct ProbeLaunch {
  cuda::Grid grid;
  int shared_bytes = 4096;
  int earlier_launches = 0;  // Each changes the order of blocks and threads.
};

// On a machine of its own. Throws an Error for a fault.
template <int kThreads = 64>
emulator::KernelCounts RunProbe(const std::function<void()>& body, const ProbeLaunch& launch = {}) {
  const emulator::ScopedHardware machine(emulator::CurrentHardware());
  const std::function<void()> nothing = [] {};
  for (int i = 0; i < launch.earlier_launches; ++i) cuda::Launch({}, {}, Probe<32>{&nothing});
  const auto run = [&] {
    cuda::Launch({}, launch.grid, Probe<kThreads>{&body}, launch.shared_bytes);
  };
  return emulator::Count(run).kernels.at(0);
}

constexpr int kProbeOrders = 6;

// With two warps, in each of several orders.
inline void ExpectNoFault(const std::function<void()>& body) {
  for (int order = 0; order < kProbeOrders; ++order) RunProbe(body, {.earlier_launches = order});
}
inline void ExpectFault(const std::function<void()>& body, const std::string& pattern) {
  for (int order = 0; order < kProbeOrders; ++order) {
    EXPECT_THAT([&] { RunProbe(body, {.earlier_launches = order}); },
                ::testing::ThrowsMessage<Error>(::testing::ContainsRegex(pattern)));
  }
}

}  // namespace lapidary::testing
