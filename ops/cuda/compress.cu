// A block is aligned only to its 16-bit scale, so its codes move two bytes at a time.

#include "compression/blocks.h"
#include "ops/cuda/each_chunk.cuh"
#include "ops/cuda/ops.h"

namespace lapidary::cuda {
namespace {

// The scale of the block that holds an element. The codes follow it.
LAPIDARY_DEVICE uint16_t* BlockOf(const Matrix& matrix, int64_t row, int64_t col) {
  return static_cast<uint16_t*>(matrix.data) + BytesOf(matrix.dtype, row * matrix.stride + col) / 2;
}

// Rows in order if there are no indices.
struct Decompress {
  GatherOp op;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    const DType dtype = op.table.dtype;
    const int64_t row =
        IsPresent(op.indices) ? LoadGlobal(ElementAt<int32_t>(op.indices, 0, at.row)) : at.row;
    const uint16_t* const block = BlockOf(op.table, row, at.col);
    const auto index = static_cast<int>(at.col % kBlockElements);
    const uint16_t* const codes = block + 1 + (HasNibbles(dtype) ? index % 16 : index) / 2;
    const int shift = HasNibbles(dtype) ? index / 16 * 4 : 0;
    const int mask = HasNibbles(dtype) ? 0xF : 0xFF;
    const float scale = static_cast<float>(op.scale) * DecodeScale(dtype, LoadGlobal(block));
    Chunk values;
    LAPIDARY_UNROLL
    for (int i = 0; i < kChunk; i += 2) {
      const int pair = LoadGlobal(codes + i / 2) >> shift;
      values[i] = scale * LevelOf(dtype, static_cast<uint8_t>(pair & mask));
      values[i + 1] = scale * LevelOf(dtype, static_cast<uint8_t>(pair >> 8 & mask));
    }
    Store<kWhole>(op.output, at, values);
  }
};

struct CompressParameters {
  static constexpr int kThreads = 128;
  static constexpr int kMinBlocks = 2;

  CompressOp op;
};

// A thread takes a block.
template <bool kWhole>
struct Compress : CompressParameters {
  LAPIDARY_DEVICE void Run() const {
    const int64_t first = (int64_t{BlockX()} * kThreads + ThreadIndex()) * kBlockElements;
    const int64_t row = first / op.input.cols;
    const int64_t col = first % op.input.cols;
    if (row >= op.input.rows) return;
    BlockValues values;
    LAPIDARY_UNROLL
    for (int part = 0; part < kBlockElements; part += kChunk) {
      const Chunk chunk = Load<kWhole>(AsF32(op.input), {row, col + part});
      LAPIDARY_UNROLL
      for (int i = 0; i < kChunk; ++i) values[part + i] = chunk[i];
    }

    const DType dtype = op.output.dtype;
    const CodedBlock block = EncodeBlock(dtype, values);
    uint16_t* const words = BlockOf(op.output, row, col);
    StoreGlobal(words, block.scale);
    LAPIDARY_UNROLL
    for (int i = 0; i < kBlockElements; i += 2) {
      if (HasNibbles(dtype) && i >= kBlockElements / 2) continue;
      StoreGlobal(words + 1 + i / 2,
                  static_cast<uint16_t>(block.bytes[i] | block.bytes[i + 1] << 8));
    }

    if (!IsPresent(op.error)) return;
    const BlockValues decoded = DecodeBlock(dtype, block);
    LAPIDARY_UNROLL
    for (int part = 0; part < kBlockElements; part += kChunk) {
      Store<kWhole>(AsF32(op.error), {row, col + part},
                    ChunkOf([&](int i) { return values[part + i] - decoded[part + i]; }));
    }
  }
};

}  // namespace

void Run(const Device& device, const CompressOp& op, Workspace /*workspace*/) {
  RefuseF64("Compress", op.input);
  const Grid grid = {
      .x = DivideRoundingUp(op.input.size() / kBlockElements, CompressParameters::kThreads)};
  LaunchChunked<Compress>(device, grid, RowsAreAligned({op.input, op.error}),
                          CompressParameters{op});
}

void Run(const Device& device, const DecompressOp& op, Workspace /*workspace*/) {
  GatherBlocks(device, {.table = op.input, .output = op.output});
}

void GatherBlocks(const Device& device, const GatherOp& op) {
  RefuseF64("Decompress", op.output);
  LaunchForEachChunk(device, "Decompress", {op.output}, Decompress{op});
}

}  // namespace lapidary::cuda
