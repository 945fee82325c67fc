#include "ops/cuda/each_chunk.cuh"
#include "ops/cuda/ops.h"
#include "ops/cuda/reduce.cuh"
#include "util/integer.h"

namespace lapidary::cuda {
namespace {

constexpr int kPanel = kWarpSize * kChunk;  // The columns that a warp moves at once.

LAPIDARY_DEVICE int IndexAt(const Matrix& indices, int64_t position) {
  return LoadGlobal(ElementAt<int32_t>(indices, 0, position));
}

struct GatherParameters {
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kMinBlocks = 6;

  GatherOp op;
};

// A warp copies a row.
template <bool kWhole>
struct Gather : GatherParameters {
  LAPIDARY_DEVICE void Run() const {
    constexpr int kBatch = 3;
    const int64_t row = int64_t{BlockX()} * kWarps + ThreadIndex() / kWarpSize;
    if (row >= op.output.rows) return;
    const int entry = IndexAt(op.indices, row);
    const auto scale = static_cast<float>(op.scale);
    const int64_t width = op.table.cols;
    LAPIDARY_NO_UNROLL
    for (int64_t col = int64_t{ThreadIndex() % kWarpSize} * kChunk; col < width;
         col += kBatch * kPanel) {
      Bits fetched[kBatch];
      LAPIDARY_UNROLL
      for (int64_t k = 0; k < kBatch; ++k) {
        fetched[k] = Fetch<kWhole>(op.table, PlaceIn(entry, col + k * kPanel, width));
      }
      LAPIDARY_UNROLL
      for (int64_t k = 0; k < kBatch; ++k) {
        const Chunk chunk = Decode(op.table.dtype, fetched[k]);
        Store<kWhole>(op.output, PlaceIn(row, col + k * kPanel, width),
                      ChunkOf([&](int i) { return scale * chunk[i]; }));
      }
    }
  }
};

// In `order`, the tokens of one entry form a run, which a frequent token makes hundreds long. So
// `order` is cut into spans. A first kernel sums each span's carry: the tokens at its start whose
// run began earlier. In a second, the warp that has a run's start adds the run's tokens in that
// span, then its carries, and updates the table. Block (x, y) has span x and panel y.
struct Spans {
  static constexpr int kSpan = kWarpSize;
  static constexpr int kNoEntry = -1;

  struct Token {
    int32_t row;
    int32_t entry;
  };
  // Shared memory has the tokens of slots -1, the one before the span, to kSpan - 1.
  static constexpr uint32_t kCarryCountOffset = (kSpan + 1) * sizeof(Token);
  static constexpr int kSharedBytes = kCarryCountOffset + sizeof(int);

  GatherBackwardOp op;
  Matrix carries;  // [spans, width]; fp32

  LAPIDARY_DEVICE Token TokenAt(int64_t span, int slot) const {
    const int64_t rank = span * kSpan + slot;
    if (rank < 0 || rank >= op.order.cols) return {0, kNoEntry};
    const int row = IndexAt(op.order, rank);
    return {row, IndexAt(op.indices, row)};
  }

  LAPIDARY_DEVICE void ShareToken(int slot) const {
    StoreShared((slot + 1) * sizeof(Token), TokenAt(BlockX(), slot));
  }
  static LAPIDARY_DEVICE Token Shared(int slot) {
    return LoadShared<Token>((slot + 1) * sizeof(Token));
  }

  LAPIDARY_DEVICE Place InRow(int64_t row) const {
    const int64_t col = (int64_t{BlockY()} * kWarpSize + ThreadIndex() % kWarpSize) * kChunk;
    return PlaceIn(row, col, op.d_output.cols);
  }

  // Adds the gradients of the tokens from `slot` to the end of its run or of the span, and returns
  // the slot after them.
  template <bool kWhole>
  LAPIDARY_DEVICE int AddRun(int slot, Chunk& sum) const {
    const int entry = Shared(slot).entry;
    int end = slot + 1;
    while (end < kSpan && Shared(end).entry == entry) ++end;
    AddChunks<kWhole>(
        op.d_output, end - slot, [&](int i) { return InRow(Shared(slot + i).row); }, sum);
    return end;
  }
};

template <bool kWhole>
struct SumCarries : Spans {
  static constexpr int kThreads = kWarpSize;
  static constexpr int kMinBlocks = 16;

  LAPIDARY_DEVICE void Run() const {
    ShareToken(ThreadIndex());
    if (ThreadIndex() == 0) ShareToken(-1);
    SyncBlock();
    if (Shared(0).entry != Shared(-1).entry) return;
    Chunk sum = {};
    AddRun<kWhole>(0, sum);
    Store<kWhole>(AsF32(carries), InRow(BlockX()), sum);
  }
};

template <bool kWhole>
struct AddRuns : Spans {
  static constexpr int kWarps = 8;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kMinBlocks = 3;

  // How many later spans this one's last run reaches. Mostly none, so the search starts there.
  LAPIDARY_DEVICE int CountCarries() const {
    const int entry = TokenAt(BlockX(), kSpan - 1).entry;
    int reached = BlockX();
    int beyond = GridWidth();
    for (int span = reached + 1; span > reached && span < beyond; span = (reached + beyond) / 2) {
      if (TokenAt(span, 0).entry == entry) {
        reached = span;
      } else {
        beyond = span;
      }
    }
    return reached - BlockX();
  }

  LAPIDARY_DEVICE void Run() const {
    if (ThreadIndex() <= kSpan) ShareToken(ThreadIndex() - 1);
    if (ThreadIndex() == kThreads - 1) StoreShared(kCarryCountOffset, CountCarries());
    SyncBlock();
    const auto scale = static_cast<float>(op.scale);
    LAPIDARY_NO_UNROLL
    for (int slot = ThreadIndex() / kWarpSize; slot < kSpan; slot += kWarps) {
      const int entry = Shared(slot).entry;
      if (entry == kNoEntry || entry == Shared(slot - 1).entry) continue;
      const Bits fetched = Fetch<kWhole>(op.d_table, InRow(entry));
      Chunk sum = {};
      if (AddRun<kWhole>(slot, sum) == kSpan) {
        AddChunks<kWhole>(
            AsF32(carries), LoadShared<int>(kCarryCountOffset),
            [&](int i) { return InRow(BlockX() + 1 + i); }, sum);
      }
      const Chunk old = Decode(op.d_table.dtype, fetched);
      Store<kWhole>(op.d_table, InRow(entry),
                    ChunkOf([&](int i) { return old[i] + scale * sum[i]; }));
    }
  }
};

Matrix Carries(const GatherBackwardOp& op, void* data) {
  return Matrix::Dense(data, DType::kF32, DivideRoundingUp(op.d_output.rows, Spans::kSpan),
                       op.d_output.cols);
}

struct Scatter {
  ScatterOp op;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    Store<kWhole>(op.table, {IndexAt(op.indices, at.row), at.col, at.count},
                  Load<kWhole>(op.input, at));
  }
};

}  // namespace

void Run(const Device& device, const ScatterOp& op, Workspace /*workspace*/) {
  RefuseF64("Scatter", op.input);
  if (IsBlock(op.table.dtype)) {
    ScatterBlocks(device, op);
  } else {
    LaunchForEachChunk(device, "Scatter", {op.input, op.table}, Scatter{op});
  }
}

void Run(const Device& device, const GatherOp& op, Workspace /*workspace*/) {
  if (IsBlock(op.table.dtype)) {
    GatherBlocks(device, op);
    return;
  }
  RefuseF64("Gather", op.table);
  LaunchChunked<Gather>(device, {.x = DivideRoundingUp(op.output.rows, GatherParameters::kWarps)},
                        op.table.cols % kChunk == 0 && RowsAreAligned({op.table, op.output}),
                        GatherParameters{op});
}

int64_t WorkspaceBytes(const GatherBackwardOp& op) { return Carries(op, nullptr).bytes(); }

void Run(const Device& device, const GatherBackwardOp& op, Workspace workspace) {
  RefuseF64("GatherBackward", op.d_output);
  const Spans spans = {op, Carries(op, workspace.data())};
  const Grid grid = {.x = spans.carries.rows, .y = DivideRoundingUp(op.d_output.cols, kPanel)};
  const bool whole = op.d_output.cols % kChunk == 0 && RowsAreAligned({op.d_output, op.d_table});
  LaunchChunked<SumCarries>(device, grid, whole, spans, Spans::kSharedBytes);
  LaunchChunked<AddRuns>(device, grid, whole, spans, Spans::kSharedBytes);
}

}  // namespace lapidary::cuda
