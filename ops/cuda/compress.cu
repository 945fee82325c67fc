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

// A thread takes a block.
struct Compress {
  static constexpr int kThreads = 128;
  static constexpr int kMinBlocks = 2;
  static constexpr int kTurns = 4;

  CompressOp op;   // Its input may have any floating type.
  Matrix indices;  // Optional: where in the output each row goes.
  bool aligned;

  static Compress Of(const CompressOp& op, const Matrix& indices) {
    RefuseF64("Compress", op.input);
    return {op, indices, RowsAreAligned({op.input})};
  }

  int64_t blocks() const { return DivideRoundingUp(op.input.size() / kBlockElements, kThreads); }

  LAPIDARY_DEVICE void RunBlock(int number) const {
    const int64_t first = (int64_t{number} * kThreads + ThreadIndex()) * kBlockElements;
    const int64_t row = first / op.input.cols;
    const int64_t col = first % op.input.cols;
    if (row >= op.input.rows) return;
    BlockValues values;
    LAPIDARY_UNROLL
    for (int part = 0; part < kBlockElements; part += kChunk) {
      const Place at = {row, col + part};
      const Chunk chunk = aligned ? Load<true>(op.input, at) : Load<false>(op.input, at);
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
      Store<false>(AsF32(op.error), {row, col + part},
                   ChunkOf([&](int i) { return values[part + i] - decoded[part + i]; }));
    }
  }
};

EachChunk<Decompress> DecompressJob(const GatherOp& op) {
  RefuseF64("Decompress", op.output);
  return ForEachChunk("Decompress", {op.output}, Decompress{op});
}

}  // namespace

void RunTogether(const Device& device, std::span<const CompressOp> ops, Workspace workspace) {
  LaunchJobs(device, ops, [](const CompressOp& op) { return Compress::Of(op, {}); }, workspace);
}

void ScatterBlocks(const Device& device, const ScatterOp& op) {
  LaunchAlone(device, Compress::Of({.input = op.input, .output = op.table}, op.indices));
}

void RunTogether(const Device& device, std::span<const DecompressOp> ops, Workspace workspace) {
  const auto job = [](const DecompressOp& op) {
    return DecompressJob({.table = op.input, .output = op.output});
  };
  LaunchJobs(device, ops, job, workspace);
}

void GatherBlocks(const Device& device, const GatherOp& op) {
  LaunchAlone(device, DecompressJob(op));
}

}  // namespace lapidary::cuda
