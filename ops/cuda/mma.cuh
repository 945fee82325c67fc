#pragma once

#include "ops/cuda/simt.cuh"

// The rest of simt.cuh: the instructions of kernels whose kCores are tensor cores.
namespace lapidary::cuda {

#ifdef __CUDACC__

// Loads four 8 x 8 matrices of 16-bit elements. Lane 8 j + i gives the offset of row i of matrix j.
// Lane 4 g + t gets, in registers[j], its elements [g][2 t] (the low half) and [g][2 t + 1], or if
// transposed, [2 t][g] and [2 t + 1][g].
template <bool kTransposed>
LAPIDARY_DEVICE void LoadMatrices(uint32_t (&registers)[4], uint32_t offset) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(registers[0]), "=r"(registers[1]), "=r"(registers[2]), "=r"(registers[3])
                 : "r"(SharedAddress(offset))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(registers[0]), "=r"(registers[1]), "=r"(registers[2]), "=r"(registers[3])
                 : "r"(SharedAddress(offset))
                 : "memory");
  }
}

#define LAPIDARY_MMA(SHAPE, TYPES)                                               \
  asm volatile("mma.sync.aligned." SHAPE ".row.col.f32." TYPES                   \
               ".f32 "                                                           \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                  \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// c[16, 8] += a[16, 16] b[16, 8] on the tensor cores, for T of Bf16 or F16. Lane 4 g + t holds,
// with h = 0 in a register's low half and 1 in its high half:
//   a[r]     row g + 8 (r % 2), depth 2 t + h + 8 (r / 2)
//   b0, b1   column g, depth 2 t + h, and that + 8
//   c[i]     row g + 8 (i / 2), column 2 t + i % 2
template <typename T>
LAPIDARY_DEVICE void Mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (std::is_same_v<T, Bf16>) {
    LAPIDARY_MMA("m16n8k16", "bf16.bf16");
  } else {
    LAPIDARY_MMA("m16n8k16", "f16.f16");
  }
}

// The same with a depth of 32, for A and B of E4m3 or E5m2. With h = 0 to 3 in a register's bytes:
//   a[r]     row g + 8 (r % 2), depth 4 t + h + 16 (r / 2)
//   b0, b1   column g, depth 4 t + h, and that + 16
template <typename A, typename B>
LAPIDARY_DEVICE void MmaFp8(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (std::is_same_v<A, E5m2>) {
    static_assert(std::is_same_v<B, E4m3>);
    LAPIDARY_MMA("m16n8k32", "e5m2.e4m3");
  } else if constexpr (std::is_same_v<B, E5m2>) {
    LAPIDARY_MMA("m16n8k32", "e4m3.e5m2");
  } else {
    LAPIDARY_MMA("m16n8k32", "e4m3.e4m3");
  }
}
#undef LAPIDARY_MMA

// Four E4m3 or E5m2 from the lowest byte up, rounded to nearest, ties to even, and no further than
// the largest.
template <typename T>
LAPIDARY_DEVICE uint32_t RoundQuad(float first, float second, float third, float fourth) {
  uint16_t low;
  uint16_t high;
  if constexpr (std::is_same_v<T, E4m3>) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(low) : "f"(second), "f"(first));
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(high) : "f"(fourth), "f"(third));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(low) : "f"(second), "f"(first));
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(high) : "f"(fourth), "f"(third));
  }
  return low | uint32_t{high} << 16;
}

// Of the eight bytes of `low` and then `high`, those that the selector's four digits name, with the
// last digit for the lowest byte.
LAPIDARY_DEVICE uint32_t PermuteBytes(uint32_t low, uint32_t high, uint32_t selector) {
  return __byte_perm(low, high, selector);
}

#elif defined(__HIP__)

// Such kernels are parsed, but never compiled.
template <bool kTransposed>
__device__ void LoadMatrices(uint32_t (&registers)[4], uint32_t offset);
template <typename T>
__device__ void Mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
template <typename A, typename B>
__device__ void MmaFp8(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);
template <typename T>
__device__ uint32_t RoundQuad(float first, float second, float third, float fourth);
__device__ uint32_t PermuteBytes(uint32_t low, uint32_t high, uint32_t selector);

#endif

}  // namespace lapidary::cuda
