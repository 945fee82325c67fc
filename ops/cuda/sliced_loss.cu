#include "ops/cuda/each_chunk.cuh"
#include "ops/cuda/ops.h"
#include "ops/cuda/softmax.cuh"

namespace lapidary::cuda {
namespace {

LAPIDARY_DEVICE float* OfRow(const Matrix& vector, int64_t row) {
  return ElementAt<float>(vector, 0, row);
}

struct SliceParameters {
  SoftmaxSliceOp op;
  Cap cap;
};

// A block takes a row in two passes. A slice is short, so the caches serve the second.
template <bool kWhole>
struct SoftmaxSlice : SliceParameters {
  static constexpr int kThreads = 256;
  static constexpr int kMinBlocks = 2;
  static constexpr int kStep = kThreads * kChunk;
  static constexpr uint32_t kSumsOffset = 64;  // After a maximum from each warp.

  LAPIDARY_DEVICE void Run() const {
    const int64_t row = BlockX();
    const int64_t first = int64_t{ThreadIndex()} * kChunk;
    const int64_t target = LoadGlobal(ElementAt<int32_t>(op.targets, 0, row)) - op.first_entry;
    const float before = LoadGlobal(OfRow(op.largest, row));

    float highest = -FLT_MAX;
    LAPIDARY_NO_UNROLL
    for (int64_t col = first; col < op.logits.cols; col += kStep) {
      const Place at = PlaceIn(row, col, op.logits.cols);
      const Chunk logits = Load<kWhole>(op.logits, at);
      LAPIDARY_UNROLL
      for (int i = 0; i < kChunk; ++i) {
        if (i < at.count) highest = fmaxf(highest, logits[i]);
        if (i < at.count && col + i == target) StoreGlobal(OfRow(op.target_logits, row), logits[i]);
      }
    }
    const float largest = fmaxf(before, cap(ReduceBlock<kThreads>(highest, 0, Larger{})).z);

    float sum = 0;
    LAPIDARY_NO_UNROLL
    for (int64_t col = first; col < op.logits.cols; col += kStep) {
      const Place at = PlaceIn(row, col, op.logits.cols);
      Chunk terms = Load<kWhole>(op.logits, at);
      LAPIDARY_UNROLL
      for (int i = 0; i < kChunk; ++i) {
        const Cap::Result capped = cap(terms[i]);
        const float term = i < at.count ? Exp(capped.z - largest) : 0;
        sum += term;
        terms[i] = col + i == target ? 0 : term * capped.slope;
      }
      Store<kWhole>(op.logits, at, terms);
    }
    sum = ReduceBlock<kThreads>(sum, kSumsOffset);

    const float rescale = Exp(before - largest);
    if (ThreadIndex() == 0) {
      StoreGlobal(OfRow(op.largest, row), largest);
      StoreGlobal(OfRow(op.total, row), LoadGlobal(OfRow(op.total, row)) * rescale + sum);
    }
    if (before == largest) return;
    LAPIDARY_NO_UNROLL
    for (int64_t col = first; col < op.sums.cols; col += kStep) {
      const Place at = PlaceIn(row, col, op.sums.cols);
      const Chunk sums = Load<kWhole>(AsF32(op.sums), at);
      Store<kWhole>(AsF32(op.sums), at, ChunkOf([&](int i) { return sums[i] * rescale; }));
    }
  }
};

struct SlicedLoss {
  SlicedLossOp op;
  Cap cap;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    const Bits fetched[] = {Fetch<kWhole>(AsF32(op.sums), at), Fetch<kWhole>(op.target_rows, at)};
    const Cap::Result target = cap(LoadGlobal(OfRow(op.target_logits, at.row)));
    const float exponent = target.z - LoadGlobal(OfRow(op.largest, at.row));
    const float total = LoadGlobal(OfRow(op.total, at.row));
    if (at.col == 0) StoreGlobal(OfRow(op.losses, at.row), logf(total) - exponent);

    const float others_share = GradientScale(op, at.row) * Reciprocal(total);
    const float target_share = (Exp(exponent) - total) * others_share * target.slope;
    const Chunk sums = Decode(DType::kF32, fetched[0]);
    const Chunk target_row = Decode(op.target_rows.dtype, fetched[1]);
    Store<kWhole>(op.d_input, at, ChunkOf([&](int i) {
                    return others_share * sums[i] + target_share * target_row[i];
                  }));
  }
};

}  // namespace

void Run(const Device& device, const SoftmaxSliceOp& op, Workspace /*workspace*/) {
  RefuseF64("SoftmaxSlice", op.logits);
  const bool whole = RowsAreAligned({op.logits, op.sums}) && op.logits.cols % kChunk == 0 &&
                     op.sums.cols % kChunk == 0;
  LaunchChunked<SoftmaxSlice>(device, {.x = op.logits.rows}, whole,
                              SliceParameters{op, Cap::Of(op.softcap)},
                              2 * SoftmaxSlice<true>::kSumsOffset);
}

void Run(const Device& device, const SlicedLossOp& op, Workspace /*workspace*/) {
  RefuseF64("SlicedLoss", op.target_rows);
  LaunchForEachChunk(device, "SlicedLoss", {op.target_rows, op.sums, op.d_input},
                     SlicedLoss{op, Cap::Of(op.softcap)});
}

}  // namespace lapidary::cuda
