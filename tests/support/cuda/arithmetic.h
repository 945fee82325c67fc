#pragma once

#include <array>
#include <cstdint>

#include "ops/cuda/simt.cuh"

namespace lapidary::emulator {

// The registers of a warp's mma, by lane.
struct MmaOperands {
  std::array<std::array<uint32_t, 4>, cuda::kWarpSize> a;
  std::array<std::array<uint32_t, 2>, cuda::kWarpSize> b;
  std::array<std::array<float, 4>, cuda::kWarpSize> c;
};

// c += a b.
void Multiply(MmaOperands& operands, MmaTypes types);

}  // namespace lapidary::emulator
