#include "ops/cuda/blocks.cuh"
#include "ops/cuda/each_chunk.cuh"
#include "ops/cuda/ops.h"

namespace lapidary::cuda {
namespace {

// Rows are in order if there are no indices.
LAPIDARY_DEVICE int64_t Indexed(const Matrix& indices, int64_t row) {
  return IsPresent(indices) ? LoadGlobal(ElementAt<int32_t>(indices, 0, row)) : row;
}

struct Decompress {
  GatherOp op;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    Store<kWhole>(
        op.output, at,
        DecodeChunk(op.table, Indexed(op.indices, at.row), at.col, static_cast<float>(op.scale)));
  }
};

struct CompressParameters {
  static constexpr int kThreads = 128;
  static constexpr int kMinBlocks = 2;

  CompressOp op;   // Its input may have any floating type.
  Matrix indices;  // Optional: where in the output each row goes.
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
      const Chunk chunk = Load<kWhole>(op.input, {row, col + part});
      LAPIDARY_UNROLL
      for (int i = 0; i < kChunk; ++i) values[part + i] = chunk[i];
    }

    const DType dtype = op.output.dtype;
    const CodedBlock block = EncodeBlock(dtype, values);
    uint16_t* const words = BlockOf(op.output, Indexed(indices, row), col);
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

void LaunchCompress(const Device& device, const CompressParameters& parameters) {
  const CompressOp& op = parameters.op;
  RefuseF64("Compress", op.input);
  const Grid grid = {
      .x = DivideRoundingUp(op.input.size() / kBlockElements, CompressParameters::kThreads)};
  LaunchChunked<Compress>(device, grid, RowsAreAligned({op.input, op.error}), parameters);
}

}  // namespace

void Run(const Device& device, const CompressOp& op, Workspace /*workspace*/) {
  LaunchCompress(device, {.op = op});
}

void ScatterBlocks(const Device& device, const ScatterOp& op) {
  LaunchCompress(device, {.op = {.input = op.input, .output = op.table}, .indices = op.indices});
}

void Run(const Device& device, const DecompressOp& op, Workspace /*workspace*/) {
  GatherBlocks(device, {.table = op.input, .output = op.output});
}

void GatherBlocks(const Device& device, const GatherOp& op) {
  RefuseF64("Decompress", op.output);
  LaunchForEachChunk(device, "Decompress", {op.output}, Decompress{op});
}

}  // namespace lapidary::cuda
