// The sums of elementwise.h. Blocks leave partial sums, which a second kernel adds in order.

#include <algorithm>
#include <vector>

#include "ops/cuda/each_chunk.cuh"
#include "ops/cuda/ops.h"
#include "ops/cuda/reduce.cuh"

namespace lapidary::cuda {
namespace {

// Leaves one partial sum for each block.
struct SumChunks {
  static constexpr int kThreads = 128;
  static constexpr int kMinBlocks = 12;
  static constexpr int kTurns = 1;
  static constexpr int kSharedBytes = kThreads / kWarpSize * sizeof(double);

  Matrix input;
  bool squares;
  ChunkNumbers chunks;
  double* partials;
  int count;  // Of those.

  // At most as many as an H100 runs at once.
  static int64_t Blocks(const Matrix& input) {
    constexpr int64_t kLeastChunks = 4 * kThreads;
    const int64_t chunks = input.rows * DivideRoundingUp(input.cols, kChunk);
    return std::min<int64_t>(DivideRoundingUp(chunks, kLeastChunks), 132 * kMinBlocks);
  }

  int64_t blocks() const { return count; }

  LAPIDARY_DEVICE void RunBlock(int block) const {
    double sum = 0;
    for (uint32_t number = block * kThreads + ThreadIndex(); number < chunks.count;
         number += count * kThreads) {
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
    if (ThreadIndex() == 0) StoreGlobal(partials + block, sum);
  }
};

struct FinishSum {
  static constexpr int kThreads = kWarpSize;
  static constexpr int kMinBlocks = 1;
  static constexpr int kTurns = 1;

  const double* partials;
  int count;
  double* total;

  static int64_t blocks() { return 1; }

  LAPIDARY_DEVICE void RunBlock(int /*block*/) const {
    double sum = 0;
    for (int i = ThreadIndex(); i < count; i += kThreads) sum += LoadGlobal(partials + i);
    sum = ReduceLanes(sum);
    if (ThreadIndex() == 0) StoreGlobal(total, LoadGlobal(total) + sum);
  }
};

// Block (x, y) takes every GridWidth()th row from x on, in panel y of the columns.
struct RowShares {
  static constexpr int kThreads = 128;
  static constexpr int kMinBlocks = 4;

  Matrix input;
  Matrix partials;
};

template <bool kWhole>
struct SumRows : RowShares {
  LAPIDARY_DEVICE void Run() const {
    const int64_t col = (int64_t{BlockY()} * kThreads + ThreadIndex()) * kChunk;
    const auto count = static_cast<int>((input.rows - BlockX() + GridWidth() - 1) / GridWidth());
    Chunk sum = {};
    AddChunks<kWhole>(
        input, count,
        [&](int i) { return PlaceIn(BlockX() + int64_t{i} * GridWidth(), col, input.cols); }, sum);
    Store<kWhole>(AsF32(partials), PlaceIn(BlockX(), col, input.cols), sum);
  }
};

Matrix RowPartials(const SumRowsOp& op, void* data) {
  constexpr int64_t kLeastRows = 64;  // The partial sums are then a sixteenth of the traffic.
  return Matrix::Dense(data, DType::kF32,
                       std::min(DivideRoundingUp(op.input.rows, kLeastRows), kMaxSummingBlocks),
                       op.input.cols);
}

}  // namespace

int64_t WorkspaceBytes(const SumOp& op) {
  return SumChunks::Blocks(op.input) * SizeOf(DType::kF64);
}

void RunTogether(const Device& device, std::span<const SumOp> ops, Workspace workspace) {
  std::vector<SumChunks> sums;
  std::vector<FinishSum> finishes;
  auto* partials = reinterpret_cast<double*>(workspace.data() + TableBytes(ops.size()));
  for (const SumOp& op : ops) {
    RefuseF64("Sum", op.input);
    const auto blocks = static_cast<int>(SumChunks::Blocks(op.input));
    sums.push_back({op.input, op.squares, ChunkNumbers::Of("Sum", {op.input}), partials, blocks});
    finishes.push_back({partials, blocks, op.total.Row<double>(0)});
    partials += blocks;
  }
  const auto itself = [](const auto& job) { return job; };
  LaunchJobs(device, sums, itself, workspace, SumChunks::kSharedBytes);
  LaunchJobs(device, finishes, itself, workspace);
}

int64_t WorkspaceBytes(const SumRowsOp& op) { return RowPartials(op, nullptr).bytes(); }

void Run(const Device& device, const SumRowsOp& op, Workspace workspace) {
  RefuseF64("SumRows", op.input);
  const Matrix partials = RowPartials(op, workspace.data());
  LaunchChunked<SumRows>(
      device,
      {.x = partials.rows, .y = DivideRoundingUp(op.input.cols, RowShares::kThreads * kChunk)},
      op.input.cols % kChunk == 0 && RowsAreAligned({op.input}), RowShares{op.input, partials});
  AddPartials(device, {partials, op.total});
}

}  // namespace lapidary::cuda
