#pragma once

#include "ops/cuda/chunk.cuh"

// Reductions in an order that shapes alone decide.
namespace lapidary::cuda {

// The most blocks of a kernel that leaves partial sums of a weight's gradient: two for each of an
// H100's multiprocessors. It is the same on every device, so sums and workspaces are too.
inline constexpr int64_t kMaxSummingBlocks = 264;

struct Plus {
  template <typename T>
  LAPIDARY_DEVICE T operator()(T first, T second) const {
    return first + second;
  }
};

// Over each aligned group of `lanes`, a power of two. All of them get the result.
template <typename T, typename Combine = Plus>
LAPIDARY_DEVICE T ReduceLanes(T value, int lanes = kWarpSize, Combine combine = {}) {
  LAPIDARY_UNROLL
  for (int mask = 1; mask < kWarpSize; mask *= 2) {
    if (mask < lanes) value = combine(value, ShuffleXor(value, mask));
  }
  return value;
}

// All threads get the result. Takes a T for each warp in shared memory, from `scratch` on, which
// stays in use until the next barrier.
template <int kThreads, typename T, typename Combine = Plus>
LAPIDARY_DEVICE T ReduceBlock(T value, uint32_t scratch, Combine combine = {}) {
  value = ReduceLanes(value, kWarpSize, combine);
  if (ThreadIndex() % kWarpSize == 0) {
    StoreShared(scratch + ThreadIndex() / kWarpSize * sizeof(T), value);
  }
  SyncBlock();
  value = LoadShared<T>(scratch);
  LAPIDARY_UNROLL
  for (int warp = 1; warp < kThreads / kWarpSize; ++warp) {
    value = combine(value, LoadShared<T>(scratch + warp * sizeof(T)));
  }
  return value;
}

// Adds the chunks at place(0) to place(count - 1) to `sum`, in that order, loading four at a time.
template <bool kWhole, typename PlaceOf>
LAPIDARY_DEVICE void AddChunks(const Matrix& matrix, int count, const PlaceOf& place, Chunk& sum) {
  constexpr int kBatch = 4;
  LAPIDARY_NO_UNROLL
  for (int first = 0; first < count; first += kBatch) {
    Bits bits[kBatch] = {};
    LAPIDARY_UNROLL
    for (int k = 0; k < kBatch; ++k) {
      if (first + k < count) bits[k] = Fetch<kWhole>(matrix, place(first + k));
    }
    LAPIDARY_UNROLL
    for (const Bits& fetched : bits) {
      const Chunk term = Decode(matrix.dtype, fetched);
      sum = ChunkOf([&](int i) { return sum[i] + term[i]; });
    }
  }
}

LAPIDARY_DEVICE float Dot(const Chunk& first, const Chunk& second) {
  float sum = 0;
  LAPIDARY_UNROLL
  for (int i = 0; i < kChunk; ++i) sum += first[i] * second[i];
  return sum;
}

// Both are fp32. With no rows in `partials`, there is nothing to add.
struct PartialSums {
  Matrix partials;
  Matrix total;
};

// total[0] += the sum of the rows of partials, for one or two of the same width.
void AddPartials(const Device& device, const PartialSums& first, const PartialSums& second = {});

}  // namespace lapidary::cuda
