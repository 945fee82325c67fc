#include <algorithm>

#include "ops/cuda/each_chunk.cuh"
#include "ops/cuda/ops.h"
#include "ops/cuda/reduce.cuh"

namespace lapidary::cuda {
namespace {

struct Fill {
  FillOp op;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    if (op.output.dtype != DType::kF64) {
      Store<kWhole>(op.output, at, ChunkOf([&](int) { return static_cast<float>(op.value); }));
      return;
    }
    for (int i = 0; i < at.count; ++i) {
      StoreGlobal(ElementAt<double>(op.output, at.row, at.col + i), op.value);
    }
  }
};

struct Convert {
  ConvertOp op;
  float scale;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    const Chunk input = Load<kWhole>(op.input, at);
    Store<kWhole>(op.output, at, ChunkOf([&](int i) { return scale * input[i]; }));
  }
};

struct Add {
  AddOp op;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    const Chunk residual = Load<kWhole>(AsF32(op.residual), at);
    const Chunk input = Load<kWhole>(op.input, at);
    Store<kWhole>(AsF32(op.output), at, ChunkOf([&](int i) { return residual[i] + input[i]; }));
  }
};

struct Normalize {
  NormalizeOp op;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    const Chunk input = Load<kWhole>(AsF32(op.input), at);
    const auto norm =
        static_cast<float>(sqrt(LoadGlobal(ElementAt<double>(op.sum_of_squares, 0, 0))));
    const float scale = 1 / fmaxf(norm, static_cast<float>(NormalizeOp::kLeastNorm));
    Store<kWhole>(op.output, at, ChunkOf([&](int i) { return scale * input[i]; }));
  }
};

// Leaves one partial sum for each block.
struct SumChunks {
  static constexpr int kThreads = 128;
  static constexpr int kMinBlocks = 12;
  static constexpr int kSharedBytes = kThreads / kWarpSize * sizeof(double);

  Matrix input;
  bool squares;
  ChunkNumbers chunks;
  double* partials;

  // At most as many as an H100 runs at once.
  static int64_t Blocks(const Matrix& input) {
    constexpr int64_t kLeastChunks = 4 * kThreads;
    const int64_t chunks = input.rows * DivideRoundingUp(input.cols, kChunk);
    return std::min<int64_t>(DivideRoundingUp(chunks, kLeastChunks), 132 * kMinBlocks);
  }

  LAPIDARY_DEVICE void Run() const {
    double sum = 0;
    for (uint32_t number = BlockX() * kThreads + ThreadIndex(); number < chunks.count;
         number += GridWidth() * kThreads) {
      const Place at = chunks.PlaceOf(number);
      const Chunk chunk =
          chunks.IsWhole(at) ? Load<true>(AsF32(input), at) : Load<false>(AsF32(input), at);
      LAPIDARY_UNROLL
      for (int i = 0; i < kChunk; ++i) {
        const double element = chunk[i];
        sum += element * (squares ? element : 1.0);
      }
    }
    sum = ReduceBlock<kThreads>(sum, 0);
    if (ThreadIndex() == 0) StoreGlobal(partials + BlockX(), sum);
  }
};

struct FinishSum {
  static constexpr int kThreads = kWarpSize;
  static constexpr int kMinBlocks = 1;

  const double* partials;
  int count;
  double* total;

  LAPIDARY_DEVICE void Run() const {
    double sum = 0;
    for (int i = ThreadIndex(); i < count; i += kThreads) sum += LoadGlobal(partials + i);
    sum = ReduceLanes(sum);
    if (ThreadIndex() == 0) StoreGlobal(total, LoadGlobal(total) + sum);
  }
};

}  // namespace

void Run(const Device& device, const FillOp& op, Workspace /*workspace*/) {
  LaunchForEachChunk(device, "Fill", {op.output}, Fill{op});
}

void Run(const Device& device, const ConvertOp& op, Workspace /*workspace*/) {
  RefuseF64("Convert", op.input);
  LaunchForEachChunk(device, "Convert", {op.input, op.output},
                     Convert{op, static_cast<float>(op.scale)});
}

void Run(const Device& device, const AddOp& op, Workspace /*workspace*/) {
  RefuseF64("Add", op.input);
  LaunchForEachChunk(device, "Add", {op.input, op.residual, op.output}, Add{op});
}

void Run(const Device& device, const NormalizeOp& op, Workspace /*workspace*/) {
  RefuseF64("Normalize", op.input);
  LaunchForEachChunk(device, "Normalize", {op.input, op.output}, Normalize{op});
}

int64_t WorkspaceBytes(const SumOp& op) {
  return SumChunks::Blocks(op.input) * SizeOf(DType::kF64);
}

void Run(const Device& device, const SumOp& op, Workspace workspace) {
  RefuseF64("Sum", op.input);
  const int64_t blocks = SumChunks::Blocks(op.input);
  auto* partials = reinterpret_cast<double*>(workspace.data());
  Launch(device, {.x = blocks},
         SumChunks{op.input, op.squares, ChunkNumbers::Of("Sum", {op.input}), partials},
         SumChunks::kSharedBytes);
  Launch(device, {}, FinishSum{partials, static_cast<int>(blocks), op.total.Row<double>(0)});
}

}  // namespace lapidary::cuda
