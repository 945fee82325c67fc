#pragma once

#include <algorithm>
#include <iterator>
#include <string>

#include "ops/cuda/attention.h"
#include "ops/cuda/attention_work.cuh"
#include "ops/cuda/head_sizes.h"
#include "ops/cuda/tiles.cuh"

// What the flash attention kernels share: their tilings, and the algebra on a tile of scores.
namespace lapidary::cuda {

// The shared memory that a block may have on every GPU from sm80 on.
inline constexpr int kPortableSharedBytes = 99 << 10;

// A block's step covers `queries` x `keys` scores.
struct Tiling {
  int queries;
  int keys;
  int warps;
  int stages = 1;  // Of the query tiles that pass by a block of keys.
};

// The limit throughout is 255 registers a thread, of which sums that last all steps take up to 128.
// So a block makes only this many columns of a result, and BlockY() says which.
constexpr int BlockCols(int size) { return std::min(size, 256); }

// Each kernel takes the first of its tilings that fits the GPU's shared memory. Any after the first
// portable one are candidates, to be timed with LAPIDARY_TILING.
template <int kHeadSize>
struct FlashTraits;

// NOLINTBEGIN(modernize-use-designated-initializers): a table reads better.
template <>
struct FlashTraits<64> {
  static constexpr Tiling kForward[] = {{128, 64, 4}};
  static constexpr Tiling kQueryGradient[] = {{128, 32, 4}};
  static constexpr Tiling kKeyGradients[] = {{64, 64, 4, 2}};
};

template <>
struct FlashTraits<128> {
  static constexpr Tiling kForward[] = {{128, 32, 4}};
  static constexpr Tiling kQueryGradient[] = {{64, 64, 4}};
  static constexpr Tiling kKeyGradients[] = {{32, 64, 4, 2}};
};

// Values of 128 use the first columns of the same tiles.
template <>
struct FlashTraits<192> {
  static constexpr Tiling kForward[] = {{64, 64, 4}};
  static constexpr Tiling kQueryGradient[] = {{64, 32, 4}};
  static constexpr Tiling kKeyGradients[] = {{64, 64, 8, 2}, {32, 32, 4, 2}};
};

// On sm90, a multiprocessor holds eight warps of each kernel.
template <>
struct FlashTraits<256> {
  static constexpr Tiling kForward[] = {{64, 64, 4}, {128, 64, 8}, {128, 32, 8}, {64, 32, 4}};
  static constexpr Tiling kQueryGradient[] = {{64, 32, 4}};
  static constexpr Tiling kKeyGradients[] = {
      {64, 64, 8, 2}, {32, 32, 4, 1}, {32, 64, 8, 2}, {32, 32, 4, 2}};
};

template <>
struct FlashTraits<512> {
  static constexpr Tiling kForward[] = {{128, 32, 8}, {64, 16, 4}};
  static constexpr Tiling kQueryGradient[] = {{64, 32, 4}, {32, 16, 2}};
  static constexpr Tiling kKeyGradients[] = {{64, 32, 8, 1}, {32, 16, 4, 1}};
};
// NOLINTEND(modernize-use-designated-initializers)

// Launches Kernel<T, kHeadSize, kValueSize, choice>{arguments...}. LAPIDARY_TILING=N asks for
// choice N of each kernel, or the nearest that fits, and has the tiles logged. Returns false if
// none from kChoice on fits.
template <template <typename, int, int, size_t> typename Kernel, typename T, int kHeadSize,
          int kValueSize, size_t kChoice = 0, typename... Arguments>
bool LaunchTiled(const Device& device, const char* name, int64_t grid_height,
                 const Arguments&... arguments) {
  using Choice = Kernel<T, kHeadSize, kValueSize, kChoice>;
  const auto try_later = [&] {
    if constexpr (kChoice + 1 < Choice::kChoices) {
      return LaunchTiled<Kernel, T, kHeadSize, kValueSize, kChoice + 1>(device, name, grid_height,
                                                                        arguments...);
    } else {
      return false;
    }
  };
  if (device.tiling > static_cast<int>(kChoice) && try_later()) return true;
  if (Choice::kSharedBytes > device.max_shared_bytes) {
    const bool launched = try_later();
    if (kChoice == 0 && !launched)
      FailUnsupported("Attention", "the GPU has too little shared memory");
    return launched;
  }
  if (device.tiling >= 0) {
    constexpr Tiling kTiles = Choice::kTiling;
    SayOnce(device, name,
            std::string("tiles    ") + name + ": " + std::to_string(kTiles.queries) + " x " +
                std::to_string(kTiles.keys) + ", " + std::to_string(kTiles.warps) + " warps, " +
                std::to_string(Choice::kSharedBytes >> 10) + " KiB");
  }
  LaunchScheduled(device, Choice{arguments...}, grid_height);
  return true;
}

// Calls body.operator()<T, kHeadSize, kValueSize>() for the op's type, and sizes that hold its own.
template <size_t kIndex = 0, typename Body>
void WithFlashTypes(const AttentionOp& op, const Body& body) {
  constexpr int kHeadSize = kFlashSizes[kIndex].head;
  constexpr int kValueSize = kFlashSizes[kIndex].value;
  if constexpr (kIndex + 1 < std::size(kFlashSizes)) {
    if (ChooseFlashSizes(op.head_size(), op.value_size()) != static_cast<int>(kIndex))
      return WithFlashTypes<kIndex + 1>(op, body);
  }
  if (op.query.dtype == DType::kBF16) {
    body.template operator()<Bf16, kHeadSize, kValueSize>();
  } else {
    body.template operator()<F16, kHeadSize, kValueSize>();
  }
}

// The rows that pass by a block's own, for one head after another.
struct Step {
  int head;
  RowRange rows;  // To the last of all.

  LAPIDARY_DEVICE Step After(int tile_rows, const RowRange& all) const {
    const bool has_more = rows.begin + tile_rows < all.end;
    return {has_more ? head : head + 1, {has_more ? rows.begin + tile_rows : all.begin, all.end}};
  }
};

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

// Where the dS of some queries lies, for the keys from `key` on.
template <typename T>
LAPIDARY_DEVICE GlobalTile<T> StoredScores(const AttentionBackwardOp& op,
                                           const AttentionScratch& scratch,
                                           const Sequence& sequence, int head, const RowRange& rows,
                                           int key) {
  return TileOf<T>(scratch.d_scores, head * op.query.rows + sequence.first_query + rows.begin,
                   rows.end - rows.begin, key % static_cast<int>(scratch.d_scores.cols),
                   AttentionScratch::kScoreTileKeys);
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
