#include <algorithm>
#include <bit>

#include "ops/cuda/attention.h"
#include "ops/cuda/reduce.cuh"
#include "util/integer.h"

namespace lapidary::cuda {
namespace {

// A team of lanes takes one head of one query.
struct FlashDeltas {
  static constexpr int kThreads = 256;
  static constexpr int kMinBlocks = 4;

  Matrix output;
  Matrix d_output;
  Matrix deltas;
  int size;
  int lanes;  // A power of two.

  LAPIDARY_DEVICE void Run() const {
    const int lane = ThreadIndex() & (lanes - 1);
    const int64_t item = int64_t{BlockX()} * (kThreads / lanes) + ThreadIndex() / lanes;
    const int64_t query = item / deltas.rows;
    const int64_t head = item % deltas.rows;
    const bool live = query < output.rows;
    float sum = 0;
    LAPIDARY_NO_UNROLL
    for (int col = lane * kChunk; live && col < size; col += lanes * kChunk) {
      const Place at = {query, head * size + col};
      const Bits fetched[] = {Fetch<true>(output, at), Fetch<true>(d_output, at)};
      sum += Dot(Decode(output.dtype, fetched[0]), Decode(output.dtype, fetched[1]));
    }
    sum = ReduceLanes(sum, lanes);
    if (live && lane == 0) StoreGlobal(ElementAt<float>(deltas, head, query), sum);
  }
};

}  // namespace

void RunDeltas(const Device& device, const AttentionBackwardOp& op, const Matrix& deltas) {
  const auto size = static_cast<int>(op.forward().value_size());
  const int lanes = std::min(static_cast<int>(std::bit_ceil<uint32_t>(size / kChunk)), kWarpSize);
  Launch(device, {.x = DivideRoundingUp(deltas.size() * lanes, FlashDeltas::kThreads)},
         FlashDeltas{op.output, op.d_output, deltas, size, lanes});
}

}  // namespace lapidary::cuda
