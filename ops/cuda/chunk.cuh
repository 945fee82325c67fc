#pragma once

#include <array>
#include <initializer_list>

#include "ops/cuda/launch.cuh"
#include "util/matrix.h"

// The memory-bound kernels give a thread 8 neighbouring elements at a time: one 16-byte access in
// bf16 or fp16, and two in fp32. Types are run-time values, the same for the whole grid, so a
// switch costs a branch for each chunk, and nothing where a kernel knows the type.
//
// With kWhole, every chunk is complete and 16-byte aligned. Without, elements move one by one, but
// belong to the same threads, so an operand's alignment does not change a result.
namespace lapidary::cuda {

inline constexpr int kChunk = 8;
inline constexpr int kAccessBytes = 16;

using Chunk = std::array<float, kChunk>;
using Access16 = Packet<uint32_t, 4>;

// A chunk as it lies in memory. Decoding waits for the load, so kernels first fetch all they can.
struct Bits {
  Access16 low;
  Access16 high;  // For fp32 alone.

  LAPIDARY_DEVICE uint32_t& operator[](int i) { return i < 4 ? low.values[i] : high.values[i - 4]; }
};

// Where a chunk starts. Elements from `count` on read as zeros and are not written.
struct Place {
  int64_t row = 0;
  int64_t col = 0;
  int count = kChunk;
};

// The chunk at `col` of a row that ends at `end`, which may lie before it.
LAPIDARY_DEVICE Place PlaceIn(int64_t row, int64_t col, int64_t end) {
  return {row, col, end - col < kChunk ? static_cast<int>(end - col) : kChunk};
}

LAPIDARY_DEVICE bool IsPresent(const Matrix& matrix) { return matrix.data != nullptr; }

template <typename T>
LAPIDARY_DEVICE T* ElementAt(const Matrix& matrix, int64_t row, int64_t col) {
  return static_cast<T*>(matrix.data) + (row * matrix.stride + col);
}

template <typename T>
LAPIDARY_DEVICE T* AddressOf(const Matrix& matrix, const Place& at) {
  const int size = matrix.dtype == DType::kF32 ? 4 : 2;
  return reinterpret_cast<T*>(static_cast<char*>(matrix.data) +
                              (at.row * matrix.stride + at.col) * size);
}

template <bool kWhole>
LAPIDARY_DEVICE Bits Fetch(const Matrix& matrix, const Place& at) {
  Bits bits = {};
  if (at.count <= 0) return bits;
  if constexpr (kWhole) {
    const auto* address = AddressOf<Access16>(matrix, at);
    bits.low = LoadGlobal(address);
    if (matrix.dtype == DType::kF32) bits.high = LoadGlobal(address + 1);
  } else if (matrix.dtype == DType::kF32) {
    const auto* address = AddressOf<uint32_t>(matrix, at);
    LAPIDARY_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      if (i < at.count) bits[i] = LoadGlobal(address + i);
    }
  } else {
    const auto* address = AddressOf<uint16_t>(matrix, at);
    LAPIDARY_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      if (i < at.count) bits[i / 2] |= uint32_t{LoadGlobal(address + i)} << (16 * (i % 2));
    }
  }
  return bits;
}

LAPIDARY_DEVICE Chunk Decode(DType dtype, Bits bits) {
  Chunk chunk;
  if (dtype == DType::kF32) {
    LAPIDARY_UNROLL
    for (int i = 0; i < kChunk; ++i) chunk[i] = BitCast<float>(bits[i]);
  } else if (dtype == DType::kBF16) {
    LAPIDARY_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      chunk[i] = BitCast<float>(i % 2 == 0 ? bits[i / 2] << 16 : bits[i / 2] & 0xFFFF0000U);
    }
  } else {
    LAPIDARY_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      chunk[i] = ToFloat(F16{static_cast<uint16_t>(bits[i / 2] >> (16 * (i % 2)))});
    }
  }
  return chunk;
}

LAPIDARY_DEVICE Bits Encode(DType dtype, const Chunk& chunk) {
  Bits bits = {};
  if (dtype == DType::kF32) {
    LAPIDARY_UNROLL
    for (int i = 0; i < kChunk; ++i) bits[i] = BitCast<uint32_t>(chunk[i]);
  } else if (dtype == DType::kBF16) {
    LAPIDARY_UNROLL
    for (int i = 0; i < kChunk; i += 2) bits[i / 2] = RoundPair<Bf16>(chunk[i], chunk[i + 1]);
  } else {
    LAPIDARY_UNROLL
    for (int i = 0; i < kChunk; i += 2) bits[i / 2] = RoundPair<F16>(chunk[i], chunk[i + 1]);
  }
  return bits;
}

template <bool kWhole>
LAPIDARY_DEVICE Chunk Load(const Matrix& matrix, const Place& at) {
  return Decode(matrix.dtype, Fetch<kWhole>(matrix, at));
}

template <bool kWhole>
LAPIDARY_DEVICE void Store(const Matrix& matrix, const Place& at, const Chunk& chunk) {
  if (at.count <= 0) return;
  Bits bits = Encode(matrix.dtype, chunk);
  if constexpr (kWhole) {
    auto* address = AddressOf<Access16>(matrix, at);
    StoreGlobal(address, bits.low);
    if (matrix.dtype == DType::kF32) StoreGlobal(address + 1, bits.high);
  } else if (matrix.dtype == DType::kF32) {
    auto* address = AddressOf<uint32_t>(matrix, at);
    LAPIDARY_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      if (i < at.count) StoreGlobal(address + i, bits[i]);
    }
  } else {
    auto* address = AddressOf<uint16_t>(matrix, at);
    LAPIDARY_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      const auto element = static_cast<uint16_t>(bits[i / 2] >> (16 * (i % 2)));
      if (i < at.count) StoreGlobal(address + i, element);
    }
  }
}

LAPIDARY_DEVICE float LoadElement(const Matrix& matrix, int64_t row, int64_t col) {
  return Load<false>(matrix, {row, col, 1})[0];
}

LAPIDARY_DEVICE void StoreElement(const Matrix& matrix, int64_t row, int64_t col, float value) {
  Store<false>(matrix, {row, col, 1}, Chunk{value});
}

LAPIDARY_DEVICE Chunk LoadSharedChunk(uint32_t offset) {
  return Decode(DType::kF32,
                {LoadShared<Access16>(offset), LoadShared<Access16>(offset + kAccessBytes)});
}

LAPIDARY_DEVICE void StoreSharedChunk(uint32_t offset, const Chunk& chunk) {
  const Bits bits = Encode(DType::kF32, chunk);
  StoreShared(offset, bits.low);
  StoreShared(offset + kAccessBytes, bits.high);
}

// For an operand that is wide by contract. The compiler then drops the other types' code.
LAPIDARY_DEVICE Matrix AsF32(Matrix matrix) {
  matrix.dtype = DType::kF32;
  return matrix;
}

// The chunk of function(0), function(1), ...
template <typename Function>
LAPIDARY_DEVICE Chunk ChunkOf(const Function& function) {
  Chunk chunk;
  LAPIDARY_UNROLL
  for (int i = 0; i < kChunk; ++i) chunk[i] = function(i);
  return chunk;
}

// Whether each row of each matrix starts on a multiple of 16 bytes. True of an absent one.
inline bool RowsAreAligned(std::initializer_list<Matrix> matrices) {
  uint64_t offsets = 0;
  for (const Matrix& matrix : matrices) {
    offsets |= reinterpret_cast<uintptr_t>(matrix.data);
    if (matrix.rows > 1) offsets |= matrix.stride * SizeOf(matrix.dtype);
  }
  return offsets % kAccessBytes == 0;
}

inline void RefuseF64(const char* op, const Matrix& matrix) {
  if (matrix.dtype == DType::kF64) FailUnsupported(op, "fp64 is not supported: use fp32 or bf16");
}

// Launches Kernel<whole>, which adds no member to its base, Parameters.
template <template <bool> typename Kernel, typename Parameters>
void LaunchChunked(const Device& device, const Grid& grid, bool whole, const Parameters& parameters,
                   int shared_bytes = 0) {
  if (whole) {
    Launch(device, grid, Kernel<true>{parameters}, shared_bytes);
  } else {
    Launch(device, grid, Kernel<false>{parameters}, shared_bytes);
  }
}

}  // namespace lapidary::cuda
