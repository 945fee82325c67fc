#include "ops/cuda/reduce.cuh"
#include "util/integer.h"

namespace lapidary::cuda {
namespace {

struct Partials {
  // A block takes few columns, so that a narrow weight still spreads over many multiprocessors.
  static constexpr int kChunks = 2;
  static constexpr int kCols = kChunks * kChunk;
  static constexpr int kSlices = 64;  // Slice s adds rows s, s + kSlices, ...
  static constexpr int kThreads = kChunks * kSlices;
  static constexpr int kMinBlocks = 4;

  PartialSums first;
  PartialSums second;
};

template <bool kWhole>
struct SumPartials : Partials {
  LAPIDARY_DEVICE void Run() const {
    const Matrix partials = BlockY() == 0 ? first.partials : second.partials;
    const Matrix total = BlockY() == 0 ? first.total : second.total;
    const int thread = ThreadIndex();
    const int slice = thread / kChunks;
    const int64_t first_col = int64_t{BlockX()} * kCols;
    const int64_t col = first_col + int64_t{thread % kChunks} * kChunk;
    const int rows = static_cast<int>(partials.rows);
    Chunk sum = {};
    AddChunks<kWhole>(
        AsF32(partials), (rows - slice + kSlices - 1) / kSlices,
        [&](int i) { return PlaceIn(slice + i * kSlices, col, total.cols); }, sum);
    StoreSharedChunk(thread * sizeof(Chunk), sum);
    SyncBlock();

    if (thread >= kCols || first_col + thread >= total.cols) return;
    float column = 0;
    for (int i = 0; i < kSlices; ++i) {
      column += LoadShared<float>((i * kCols + thread) * sizeof(float));
    }
    auto* address = ElementAt<float>(total, 0, first_col + thread);
    StoreGlobal(address, LoadGlobal(address) + column);
  }
};

}  // namespace

void AddPartials(const Device& device, const PartialSums& first, const PartialSums& second) {
  const bool has_first = first.partials.rows > 0;
  const Partials sums = {has_first ? first : second, second};
  const int64_t cols = sums.first.total.cols;
  LaunchChunked<SumPartials>(device,
                             {.x = DivideRoundingUp(cols, Partials::kCols),
                              .y = (has_first ? 1 : 0) + (second.partials.rows > 0 ? 1 : 0)},
                             cols % kChunk == 0, sums, Partials::kThreads * sizeof(Chunk));
}

}  // namespace lapidary::cuda
