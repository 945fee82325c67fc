#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "compression/float16.h"
#include "ops/cuda/cores.h"

// All that kernels know of the machine. They use no CUDA keyword, built-in or header directly, and
// reach memory only through these functions, so the same sources compile with nvcc, with hipcc, and
// for the host, where the tests' emulator defines everything below the types and checks each call.
//
// A kernel is a struct of its parameters, with
//   static constexpr int kThreads;   the block's size, a multiple of 32
//   static constexpr int kMinBlocks; how many must fit a multiprocessor, which caps its registers
//   static constexpr Cores kCores;   optional: it has no code for GPUs without these
//   LAPIDARY_DEVICE void Run() const;
namespace lapidary::cuda {

inline constexpr int kWarpSize = 32;  // On AMD's GPUs, that can be half of a wave.

struct Bf16 {
  uint16_t bits;
};
struct F16 {
  uint16_t bits;
};
struct E4m3 {};
struct E5m2 {};

// Moves as one access, so its address must be a multiple of its size: at most 16 bytes.
template <typename T, int kCount>
struct alignas(sizeof(T) * kCount) Packet {
  T values[kCount];
};

}  // namespace lapidary::cuda

#if !defined(__CUDACC__) && !defined(__HIP__)
#include LAPIDARY_SIMT_EMULATOR
#else

#ifdef __HIP__
#include <hip/hip_runtime.h>
#endif

#ifdef __CUDA_ARCH__
#define LAPIDARY_CAPABILITY (__CUDA_ARCH__ / 10)
#else
#define LAPIDARY_CAPABILITY 0
#endif

#define LAPIDARY_DEVICE __device__ __forceinline__
#define LAPIDARY_HOST_DEVICE __host__ __device__ __forceinline__
#define LAPIDARY_UNROLL _Pragma("unroll")
#define LAPIDARY_NO_UNROLL _Pragma("unroll 1")

namespace lapidary::cuda {

#ifdef __HIP__
#define LAPIDARY_BOUNDS(Kernel) __launch_bounds__(Kernel::kThreads)
#define LAPIDARY_PARAMETER const
#else
// A multiprocessor of sm75 holds only 1,024 threads.
template <typename Kernel>
inline constexpr int kResidentBlocks =
    LAPIDARY_CAPABILITY == 75 && Kernel::kMinBlocks * Kernel::kThreads > 1024
        ? 1024 / Kernel::kThreads
        : Kernel::kMinBlocks;
#define LAPIDARY_BOUNDS(Kernel) __launch_bounds__(Kernel::kThreads, kResidentBlocks<Kernel>)
#define LAPIDARY_PARAMETER const __grid_constant__
#endif

template <typename Kernel>
__global__ void LAPIDARY_BOUNDS(Kernel) Entry(LAPIDARY_PARAMETER Kernel kernel) {
  if constexpr (HasCode<Kernel>(LAPIDARY_CAPABILITY)) kernel.Run();
}

// What the runtime's calls take as a kernel.
template <typename Kernel>
const void* EntryOf() {
  return reinterpret_cast<const void*>(&Entry<Kernel>);
}

LAPIDARY_DEVICE int ThreadIndex() { return static_cast<int>(threadIdx.x); }
LAPIDARY_DEVICE int BlockX() { return static_cast<int>(blockIdx.x); }
LAPIDARY_DEVICE int BlockY() { return static_cast<int>(blockIdx.y); }
LAPIDARY_DEVICE int BlockZ() { return static_cast<int>(blockIdx.z); }
LAPIDARY_DEVICE int GridWidth() { return static_cast<int>(gridDim.x); }

// Every thread of the block, or lane of the warp, must reach the same call. Both order the
// memory accesses of those who meet.
LAPIDARY_DEVICE void SyncBlock() { __syncthreads(); }
LAPIDARY_DEVICE void SyncWarp() {
#ifdef __HIP__
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
#else
  __syncwarp();
#endif
}

// The value of lane (this one ^ mask), or of `lane`. For float, double and int; all 32 take part.
template <typename T>
LAPIDARY_DEVICE T ShuffleXor(T value, int mask) {
#ifdef __HIP__
  return __shfl_xor(value, mask, kWarpSize);
#else
  return __shfl_xor_sync(0xFFFFFFFF, value, mask);
#endif
}
template <typename T>
LAPIDARY_DEVICE T Shuffle(T value, int lane) {
#ifdef __HIP__
  return __shfl(value, lane & (kWarpSize - 1), kWarpSize);
#else
  return __shfl_sync(0xFFFFFFFF, value, lane);
#endif
}

// The built-in type of T's size, with which the compiler makes one access and not several.
template <typename T>
using Word = std::conditional_t<
    sizeof(T) == 16, uint4,
    std::conditional_t<sizeof(T) == 8, uint2,
                       std::conditional_t<sizeof(T) == 4, uint32_t, uint16_t> > >;

// By value: through a reference to global memory, nvcc would load each byte on its own.
template <typename To, typename From>
LAPIDARY_DEVICE To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

// Keeps the compiler from holding on to what it has worked out from `value`.
LAPIDARY_DEVICE void Disguise(uint32_t& value) {
#ifdef __HIP__
  asm volatile("" : "+v"(value));
#else
  asm volatile("" : "+r"(value));
#endif
}

// Keeps ptxas from starting what follows before it must, which takes registers. Every lane of the
// warp must reach it.
LAPIDARY_DEVICE void HoldBack() { SyncWarp(); }

// T has 2, 4, 8 or 16 bytes.
template <typename T>
LAPIDARY_DEVICE T LoadGlobal(const T* address) {
  return BitCast<T>(*reinterpret_cast<const Word<T>*>(address));
}
template <typename T>
LAPIDARY_DEVICE void StoreGlobal(T* address, const T& value) {
#ifndef __HIP__
  if constexpr (sizeof(T) == 16) {  // nvcc sometimes splits a plain store of these into four.
    __stwb(reinterpret_cast<uint4*>(address), BitCast<uint4>(value));
  } else
#endif
  {
    *reinterpret_cast<Word<T>*>(address) = BitCast<Word<T> >(value);
  }
}

// Shared memory is one dynamic block, addressed by byte offsets.
LAPIDARY_DEVICE char* SharedPointer(uint32_t offset) {
  extern __shared__ __attribute__((aligned(128))) char shared_memory[];
  return shared_memory + offset;
}
#ifndef __HIP__
LAPIDARY_DEVICE uint32_t SharedAddress(uint32_t offset) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(SharedPointer(0))) + offset;
}
#endif
template <typename T>
LAPIDARY_DEVICE T LoadShared(uint32_t offset) {
  return BitCast<T>(*reinterpret_cast<const Word<T>*>(SharedPointer(offset)));
}
template <typename T>
LAPIDARY_DEVICE void StoreShared(uint32_t offset, const T& value) {
  *reinterpret_cast<Word<T>*>(SharedPointer(offset)) = BitCast<Word<T> >(value);
}

// Starts a copy of 16 bytes to shared memory, or of zeros if not `valid`, when `source` is not
// read. Other threads may read them once this one has waited and a barrier has followed. Before
// sm80, and on HIP, the copy is done at once.
LAPIDARY_DEVICE void CopyAsync(uint32_t offset, const void* source, bool valid) {
#if LAPIDARY_CAPABILITY >= 80
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(SharedAddress(offset)),
               "l"(__cvta_generic_to_global(source)), "r"(valid ? 16 : 0)
               : "memory");
#else
  using Bytes = Packet<uint32_t, 4>;
  StoreShared(offset, valid ? LoadGlobal(static_cast<const Bytes*>(source)) : Bytes{});
#endif
}
// Closes this thread's group of copies, which may be empty.
LAPIDARY_DEVICE void CommitCopies() {
#if LAPIDARY_CAPABILITY >= 80
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}
// Completes all of this thread's groups but the newest kPending.
template <int kPending>
LAPIDARY_DEVICE void WaitForCopies() {
#if LAPIDARY_CAPABILITY >= 80
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}

LAPIDARY_DEVICE float ToFloat(float value) { return value; }
LAPIDARY_DEVICE float ToFloat(Bf16 value) { return DecodeBf16(value.bits); }
LAPIDARY_DEVICE float ToFloat(F16 value) {
#ifdef __HIP__
  return static_cast<float>(BitCast<_Float16>(value));
#else
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(value.bits));
  return result;
#endif
}

// Two Bf16 or F16 in a register, rounded to nearest, ties to even.
template <typename T>
LAPIDARY_DEVICE uint32_t RoundPair(float low, float high) {
  uint32_t pair;
#if LAPIDARY_CAPABILITY >= 80
  if constexpr (std::is_same_v<T, Bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
#else
  if constexpr (std::is_same_v<T, Bf16>) {
    pair = EncodeBf16(low) | uint32_t{EncodeBf16(high)} << 16;
  } else {
    pair = EncodeF16(low) | uint32_t{EncodeF16(high)} << 16;
  }
#endif
  return pair;
}

// The hardware's 2^x, within 2 units in the last place, and 1 / x, within 1. Both may flush
// subnormals.
LAPIDARY_DEVICE float Exp2(float value) {
#ifdef __HIP__
  return exp2f(value);
#else
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
#endif
}
LAPIDARY_DEVICE float Reciprocal(float value) {
#ifdef __HIP__
  return __builtin_amdgcn_rcpf(value);
#else
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(value));
  return result;
#endif
}

}  // namespace lapidary::cuda

#endif
