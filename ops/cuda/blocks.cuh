#pragma once

#include "compression/blocks.h"
#include "ops/cuda/chunk.cuh"

// A block is aligned only to its 16-bit scale, so its codes move two bytes at a time.
namespace lapidary::cuda {

// The scale of the block that holds an element. The codes follow it.
LAPIDARY_DEVICE uint16_t* BlockOf(const Matrix& matrix, int64_t row, int64_t col) {
  return static_cast<uint16_t*>(matrix.data) +
         BytesOfBlocks(matrix.dtype, row * matrix.stride + col) / 2;
}

// `factor` times a chunk of a matrix of blocks.
LAPIDARY_DEVICE Chunk DecodeChunk(const Matrix& matrix, int64_t row, int64_t col, float factor) {
  const DType dtype = matrix.dtype;
  const uint16_t* const block = BlockOf(matrix, row, col);
  const auto index = static_cast<int>(col % kBlockElements);
  const uint16_t* const codes = block + 1 + (HasNibbles(dtype) ? index % 16 : index) / 2;
  const int shift = HasNibbles(dtype) ? index / 16 * 4 : 0;
  const int mask = HasNibbles(dtype) ? 0xF : 0xFF;
  const float scale = factor * DecodeScale(dtype, LoadGlobal(block));
  Chunk values;
  LAPIDARY_UNROLL
  for (int i = 0; i < kChunk; i += 2) {
    const int pair = LoadGlobal(codes + i / 2) >> shift;
    values[i] = scale * LevelOf(dtype, static_cast<uint8_t>(pair & mask));
    values[i + 1] = scale * LevelOf(dtype, static_cast<uint8_t>(pair >> 8 & mask));
  }
  return values;
}

}  // namespace lapidary::cuda
