#pragma once

#include "ops/cuda/chunk.cuh"
#include "ops/cuda/jobs.cuh"
#include "util/integer.h"

// Element-wise ops. A thread has one chunk of each operand and few registers, so a multiprocessor
// holds a thousand threads or more, and their loads together hide the memory's latency.
namespace lapidary::cuda {

// Numbers the chunks of same-shaped operands row after row, in 32 bits, which divide quickly.
struct ChunkNumbers {
  uint32_t count;
  uint32_t per_row;
  int64_t cols;
  bool aligned;

  // The first operand gives the shape.
  static ChunkNumbers Of(const char* op, std::initializer_list<Matrix> operands) {
    const Matrix& shape = *operands.begin();
    const int64_t per_row = DivideRoundingUp(shape.cols, kChunk);
    if (shape.rows * per_row > INT32_MAX) FailUnsupported(op, "an operand exceeds 2^34 elements");
    return {static_cast<uint32_t>(shape.rows * per_row), static_cast<uint32_t>(per_row), shape.cols,
            RowsAreAligned(operands)};
  }

  LAPIDARY_DEVICE Place PlaceOf(uint32_t number) const {
    return PlaceIn(number / per_row, int64_t{number % per_row} * kChunk, cols);
  }
  LAPIDARY_DEVICE bool IsWhole(const Place& at) const { return aligned && at.count == kChunk; }
};

template <typename Body>
struct EachChunk {
  static constexpr int kThreads = 128;
  static constexpr int kMinBlocks = 8;
  static constexpr int kTurns = 8;

  Body body;
  ChunkNumbers chunks;

  int64_t blocks() const { return DivideRoundingUp(chunks.count, kThreads); }

  LAPIDARY_DEVICE void RunBlock(int block) const {
    const uint32_t number = static_cast<uint32_t>(block) * kThreads + ThreadIndex();
    if (number >= chunks.count) return;
    const Place at = chunks.PlaceOf(number);
    if (chunks.IsWhole(at)) {
      body.template Apply<true>({at.row, at.col, kChunk});
    } else {
      body.template Apply<false>(at);
    }
  }
};

// The job that calls body.Apply<kWhole>(place) once for each chunk.
template <typename Body>
EachChunk<Body> ForEachChunk(const char* op, std::initializer_list<Matrix> operands,
                             const Body& body) {
  return {body, ChunkNumbers::Of(op, operands)};
}

template <typename Body>
void LaunchForEachChunk(const Device& device, const char* op,
                        std::initializer_list<Matrix> operands, const Body& body) {
  LaunchAlone(device, ForEachChunk(op, operands, body));
}

}  // namespace lapidary::cuda
