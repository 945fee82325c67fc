#pragma once

#include <iterator>

#include "ops/cuda/attention.h"
#include "ops/cuda/attention_work.cuh"
#include "ops/cuda/head_sizes.h"
#include "ops/cuda/tiles.cuh"

// What the three flash attention kernels share: their tilings, and the algebra on a tile of scores.
namespace lapidary::cuda {

// The shared memory that a block may have on every GPU from sm80 on, and on sm90.
inline constexpr int kPortableSharedBytes = 99 << 10;
inline constexpr int kLargeSharedBytes = 227 << 10;

// A block's step covers `queries` x `keys` scores.
struct Tiling {
  int queries;
  int keys;
  int warps;
  int stages = 1;  // Of the query tiles that pass by a block of keys.
};

// The limit throughout is 255 registers a thread, of which sums that last all steps take up to 128.
// kLargeKeyGradients replaces kKeyGradients where its shared memory is to be had.
template <int kHeadSize>
struct FlashTraits;

template <>
struct FlashTraits<64> {
  static constexpr Tiling kForward = {.queries = 128, .keys = 64, .warps = 4};
  static constexpr Tiling kQueryGradient = {.queries = 128, .keys = 32, .warps = 4};
  static constexpr Tiling kKeyGradients = {.queries = 64, .keys = 64, .warps = 4, .stages = 2};
  static constexpr Tiling kLargeKeyGradients = kKeyGradients;
};

template <>
struct FlashTraits<128> {
  static constexpr Tiling kForward = {.queries = 128, .keys = 32, .warps = 4};
  static constexpr Tiling kQueryGradient = {.queries = 64, .keys = 64, .warps = 4};
  static constexpr Tiling kKeyGradients = {.queries = 32, .keys = 64, .warps = 4, .stages = 2};
  static constexpr Tiling kLargeKeyGradients = kKeyGradients;
};

// Values of 128 use the first columns of the same tiles.
template <>
struct FlashTraits<192> {
  static constexpr Tiling kForward = {.queries = 64, .keys = 64, .warps = 4};
  static constexpr Tiling kQueryGradient = {.queries = 64, .keys = 32, .warps = 4};
  static constexpr Tiling kKeyGradients = {.queries = 32, .keys = 32, .warps = 4, .stages = 2};
  static constexpr Tiling kLargeKeyGradients = {.queries = 64, .keys = 64, .warps = 8, .stages = 2};
};

// On sm90, a multiprocessor holds eight warps of each kernel.
template <>
struct FlashTraits<256> {
  static constexpr Tiling kForward = {.queries = 64, .keys = 64, .warps = 4};
  static constexpr Tiling kQueryGradient = {.queries = 64, .keys = 32, .warps = 4};
  static constexpr Tiling kKeyGradients = {.queries = 32, .keys = 32, .warps = 4, .stages = 1};
  static constexpr Tiling kLargeKeyGradients = {.queries = 64, .keys = 64, .warps = 8, .stages = 2};
};

// Calls body.operator()<T, kHeadSize, kValueSize>() for the op's type and sizes.
template <size_t kIndex = 0, typename Body>
void WithFlashTypes(const AttentionOp& op, const Body& body) {
  constexpr int kHeadSize = kFlashSizes[kIndex].head;
  constexpr int kValueSize = kFlashSizes[kIndex].value;
  if constexpr (kIndex + 1 < std::size(kFlashSizes)) {
    if (op.head_size() != kHeadSize || op.value_size() != kValueSize)
      return WithFlashTypes<kIndex + 1>(op, body);
  }
  if (op.query.dtype == DType::kBF16) {
    body.template operator()<Bf16, kHeadSize, kValueSize>();
  } else {
    body.template operator()<F16, kHeadSize, kValueSize>();
  }
}

// Puts -infinity where a query does not see a key, in a tile that starts at [query, key]. The
// corners tell whether there is any such place.
template <int kRows, int kCols>
LAPIDARY_DEVICE void Mask(RegisterTile<kRows, kCols>& scores, const Sequence& sequence, int query,
                          int key) {
  if (sequence.Sees(query, key + kCols - 1) && sequence.Sees(query + kRows - 1, key)) return;
  scores.ForEach([&](float& score, int i, int j) {
    if (!sequence.Sees(query + RowOf(i), key + ColOf(j))) score = -INFINITY;
  });
}

// One number for each of a lane's rows of a tile that starts at rows.begin; 0 past rows.end.
template <int kLaneRows>
LAPIDARY_DEVICE void LoadStatistics(float (&values)[kLaneRows], const Matrix& matrix,
                                    const Sequence& sequence, int head, const RowRange& rows) {
  const float* first = sequence.Statistic(matrix, head, rows.begin);
  LAPIDARY_UNROLL
  for (int i = 0; i < kLaneRows; ++i) {
    values[i] = RowOf(i) < rows.end - rows.begin ? LoadGlobal(first + RowOf(i)) : 0;
  }
}

// A warp's tile of scores on the way back.
template <int kRows, int kCols>
struct ScoreGradients {
  RegisterTile<kRows, kCols> p;    // First query key^T, then P.
  RegisterTile<kRows, kCols> d_s;  // First d_output value^T, then dS / scale.

  // For the tile that starts at [query, key].
  LAPIDARY_DEVICE void Finish(const Scoring& scoring, const float (&log_sum_exp)[kRows / 8],
                              const float (&delta)[kRows / 8], const Sequence& sequence, int query,
                              int key) {
    d_s.ForEach([&](float& gradient, int i, int /*j*/) { gradient -= delta[i]; });
    if (scoring.capped) {
      p.ForEach([&](float& score, int i, int j) {
        score = tanhf(score * scoring.inner);
        d_s(i, j) *= 1 - score * score;
      });
    }
    p.ForEach([&](float& score, int i, int /*j*/) {
      score = fmaf(score, scoring.outer * kLog2OfE, -kLog2OfE * log_sum_exp[i]);
    });
    Mask(p, sequence, query, key);
    p.ForEach([&](float& score, int i, int j) {
      score = Exp2(score);
      d_s(i, j) *= score;
    });
  }
};

}  // namespace lapidary::cuda
