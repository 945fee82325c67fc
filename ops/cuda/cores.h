#pragma once

#include <cstdint>

namespace lapidary::cuda {

// What the GPUs of each generation offer a kernel.
enum class Cores : uint8_t { kPlain, kTensor, kFp8Tensor };

// `capability` is 90 for sm90, and 0 for HIP. sm90 and sm100 have fp8's mma too, but only as a
// dozen conversions around two 16-bit ones.
constexpr bool Has(int capability, Cores cores) {
  if (cores == Cores::kFp8Tensor) return capability == 89 || capability >= 120;
  return cores == Cores::kPlain || capability >= 80;
}

// The most shared memory that code for `capability` may give a block.
constexpr int MostSharedBytes(int capability) {
  if (capability < 80) return 64 << 10;
  if (capability == 80 || capability == 87) return 163 << 10;
  return capability >= 90 && capability < 120 ? 227 << 10 : 99 << 10;
}

// A kernel is empty where its kCores or its kSharedBytes, if it has those, are not to be had.
template <typename Kernel>
constexpr bool HasCode(int capability) {
  if constexpr (requires { Kernel::kCores; }) {
    if (!Has(capability, Kernel::kCores)) return false;
  }
  if constexpr (requires { Kernel::kSharedBytes; }) {
    if (Kernel::kSharedBytes > MostSharedBytes(capability)) return false;
  }
  return true;
}

}  // namespace lapidary::cuda
