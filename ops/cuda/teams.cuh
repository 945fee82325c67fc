#pragma once

#include <algorithm>

#include "ops/cuda/reduce.cuh"
#include "util/integer.h"

// How the norms' kernels divide their rows among teams of warps.
namespace lapidary::cuda {

using Sums = Packet<float, 4>;

struct Teams {
  // Three teams at Gemma's width of 640, two at 1,152, and one panel up to 2,560.
  static constexpr int kWarps = 10;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kSharedBytes = 2 * kWarps * sizeof(Sums);

  int64_t rows;
  int64_t width;
  int panels;
  int warps;  // In a team.
  int per_block;
  int64_t blocks;

  static Teams For(const Matrix& input) {
    // So many rows keep a team's gains and partial sums below a tenth of its traffic.
    constexpr int64_t kLeastRows = 16;
    const int64_t row_warps = DivideRoundingUp(input.cols, kWarpSize * kChunk);
    const auto panels = static_cast<int>(DivideRoundingUp(row_warps, kWarps));
    const auto warps = static_cast<int>(DivideRoundingUp(row_warps, panels));
    const int per_block = kWarps / warps;
    return {input.rows,
            input.cols,
            panels,
            warps,
            per_block,
            std::min(DivideRoundingUp(input.rows, per_block * kLeastRows), kMaxSummingBlocks)};
  }

  // Each team's share of a weight's gradient. It has no rows if that is absent.
  Matrix Partials(const Matrix& d_weight, void* data) const {
    return Matrix::Dense(data, DType::kF32, d_weight.present() ? blocks * per_block : 0, width);
  }
};

// One thread's way through the rows, of which its team takes kRows in each step.
template <int kRows>
class Member {
 public:
  LAPIDARY_DEVICE explicit Member(const Teams& teams)
      : teams_(teams), team_(ThreadIndex() / kWarpSize / teams.warps) {}

  // The same for the whole block.
  LAPIDARY_DEVICE bool HasStep(int step) const { return FirstRow(step, 0) < teams_.rows; }

  // Its chunk of a row of another matrix. A warp that is left over from the teams has none.
  LAPIDARY_DEVICE Place InRow(int64_t row, int panel) const {
    const int threads = teams_.warps * kWarpSize;
    const int col = ((panel - team_) * threads + ThreadIndex()) * kChunk;
    return PlaceIn(row, col, team_ < teams_.per_block ? teams_.width : 0);
  }
  LAPIDARY_DEVICE Place InTeamRow(int panel) const {
    return InRow(BlockX() * teams_.per_block + team_, panel);
  }
  LAPIDARY_DEVICE Place InStep(int step, int k, int panel) const {
    Place at = InRow(FirstRow(step, team_) + k, panel);
    if (at.row >= teams_.rows) at.count = 0;
    return at;
  }

  // Calls alternate between two buffers, so one barrier is enough for each.
  LAPIDARY_DEVICE Sums SumOverTeam(int step, Sums sums) {
    const uint32_t buffer = buffer_;
    buffer_ = Teams::kWarps - buffer_;
    const bool has_rows = team_ < teams_.per_block && FirstRow(step, team_) < teams_.rows;
    if (has_rows) {
      LAPIDARY_UNROLL
      for (float& sum : sums.values) sum = ReduceLanes(sum);
      if (ThreadIndex() % kWarpSize == 0) {
        StoreShared((buffer + ThreadIndex() / kWarpSize) * sizeof(Sums), sums);
      }
    }
    SyncBlock();
    Sums total = {};
    LAPIDARY_NO_UNROLL
    for (int warp = 0; has_rows && warp < teams_.warps; ++warp) {
      const auto part = LoadShared<Sums>((buffer + team_ * teams_.warps + warp) * sizeof(Sums));
      LAPIDARY_UNROLL
      for (int i = 0; i < 4; ++i) total.values[i] += part.values[i];
    }
    return total;
  }

 private:
  LAPIDARY_DEVICE int64_t FirstRow(int step, int team) const {
    return int64_t{(step * GridWidth() + BlockX()) * teams_.per_block + team} * kRows;
  }

  const Teams& teams_;
  int team_;
  uint32_t buffer_ = 0;
};

}  // namespace lapidary::cuda
