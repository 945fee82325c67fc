// A team of lanes takes a token and goes through its heads, so it reads the token's angles once.
// A lane has a chunk of a head's first half and the chunk of the second half that turns with it.
// With a norm, blocks with a BlockY() of 1 take the key heads, which have a weight of their own.

#include <algorithm>
#include <bit>

#include "ops/cuda/ops.h"
#include "ops/cuda/reduce.cuh"
#include "ops/cuda/rms_norm.cuh"
#include "util/integer.h"

namespace lapidary::cuda {
namespace {

constexpr int kMaxHeadSize = 2 * kWarpSize * kChunk;
using Halves = std::array<Chunk, 2>;

// `angles` has the cosines and the sines. A `direction` of -1 turns back.
LAPIDARY_DEVICE Halves Rotate(const Halves& y, const Halves& angles, float direction) {
  const Chunk& c = angles[0];
  const Chunk& s = angles[1];
  return {ChunkOf([&](int i) { return y[0][i] * c[i] - direction * y[1][i] * s[i]; }),
          ChunkOf([&](int i) { return y[1][i] * c[i] + direction * y[0][i] * s[i]; })};
}

template <typename Op>
struct Heads {
  static constexpr int kThreads = 256;
  // Shared memory has the gains, and then each team's weight gradient, as padded heads: half
  // after half, each with a chunk for every lane.
  static constexpr int kGainBytes = kMaxHeadSize * sizeof(float);

  Op op;
  Norm norm;
  int half;
  int lanes;  // In a team: a power of two.
  int teams;  // In a block.
  int kinds;  // Of heads: 1 or 2.
  int split;  // The column where the first kind ends.

  static Heads For(const Op& op) {
    const auto half = static_cast<int>(op.head_size() / 2);
    const int lanes =
        std::min<int>(std::bit_ceil<uint64_t>(DivideRoundingUp(half, kChunk)), kWarpSize);
    const bool has_two = op.norm_weight.rows == 2;
    return {op,
            Norm::Of(op.norm, op.head_size()),
            half,
            lanes,
            kThreads / lanes,
            has_two ? 2 : 1,
            static_cast<int>(has_two ? op.first_key_col() : op.input.cols)};
  }

  LAPIDARY_DEVICE int FirstCol() const { return BlockY() == 0 ? 0 : split; }
  LAPIDARY_DEVICE int EndCol() const {
    return BlockY() == 0 ? split : static_cast<int>(op.input.cols);
  }

  LAPIDARY_DEVICE int Lane() const { return ThreadIndex() & (lanes - 1); }
  LAPIDARY_DEVICE int Team() const { return ThreadIndex() / lanes; }

  // The offset of element `i` of one side of padded head number `head`.
  LAPIDARY_DEVICE uint32_t Padded(int head, int side, int i) const {
    return ((2 * head + side) * lanes * kChunk + i) * sizeof(float);
  }

  // The lane's chunk of the half that starts at `col`. Teams past the last token have none.
  LAPIDARY_DEVICE Place InHalf(int64_t row, int col, bool live) const {
    return PlaceIn(row, col + Lane() * kChunk, live ? col + half : 0);
  }

  template <bool kWhole>
  LAPIDARY_DEVICE std::array<Bits, 2> FetchHead(const Matrix& matrix, int64_t row, int col,
                                                bool live) const {
    return {Fetch<kWhole>(matrix, InHalf(row, col, live)),
            Fetch<kWhole>(matrix, InHalf(row, col + half, live))};
  }
  static LAPIDARY_DEVICE Halves DecodeHead(DType dtype, const std::array<Bits, 2>& bits) {
    return {Decode(dtype, bits[0]), Decode(dtype, bits[1])};
  }
  template <bool kWhole>
  LAPIDARY_DEVICE void StoreHead(const Matrix& matrix, int64_t row, int col, bool live,
                                 const Halves& head) const {
    Store<kWhole>(matrix, InHalf(row, col, live), head[0]);
    Store<kWhole>(matrix, InHalf(row, col + half, live), head[1]);
  }

  template <bool kWhole>
  LAPIDARY_DEVICE Halves Angles(int64_t token, bool live) const {
    const int position = live ? LoadGlobal(ElementAt<int32_t>(op.positions, 0, token)) : 0;
    return DecodeHead(DType::kF32, FetchHead<kWhole>(AsF32(op.table), position, 0, live));
  }

  // Ends in a barrier.
  template <bool kWhole>
  LAPIDARY_DEVICE void ShareGains() const {
    if (Team() < 2) {
      const Chunk weight =
          Load<kWhole>(AsF32(op.norm_weight), InHalf(BlockY(), Team() * half, true));
      StoreSharedChunk(Padded(0, Team(), Lane() * kChunk),
                       ChunkOf([&](int i) { return norm.gain_offset + weight[i]; }));
    }
    SyncBlock();
  }
  LAPIDARY_DEVICE Chunk Gains(int side) const {
    return LoadSharedChunk(Padded(0, side, Lane() * kChunk));
  }

  LAPIDARY_DEVICE float DotOverHead(const Halves& first, const Halves& second) const {
    return ReduceLanes(Dot(first[0], second[0]) + Dot(first[1], second[1]), lanes);
  }

  // A warp shuffles as a whole, so it goes on while its first team has a token.
  LAPIDARY_DEVICE bool WarpHasTokens(int64_t block_token) const {
    return block_token + (ThreadIndex() & -kWarpSize) / lanes < op.input.rows;
  }
};

template <bool kWhole>
struct Rope : Heads<RopeOp> {
  static constexpr int kMinBlocks = kWhole ? 3 : 2;

  LAPIDARY_DEVICE void Run() const {
    const int64_t block_token = int64_t{BlockX()} * teams;
    const int64_t token = block_token + Team();
    const bool live = token < op.input.rows;
    const Halves angles = Angles<kWhole>(token, live);
    if (IsPresent(op.norm_weight)) ShareGains<kWhole>();
    if (!WarpHasTokens(block_token)) return;
    LAPIDARY_NO_UNROLL
    for (int col = FirstCol(); col < EndCol(); col += 2 * half) {
      Halves y = DecodeHead(op.input.dtype, FetchHead<kWhole>(op.input, token, col, live));
      if (IsPresent(op.norm_weight)) {
        const float r = norm.InverseRms(DotOverHead(y, y));
        LAPIDARY_UNROLL
        for (int side = 0; side < 2; ++side) {
          const Chunk gain = Gains(side);
          y[side] = ChunkOf([&](int i) { return y[side][i] * r * gain[i]; });
        }
      }
      StoreHead<kWhole>(op.output, token, col, live, Rotate(y, angles, 1));
    }
  }
};

struct BackwardParameters : Heads<RopeBackwardOp> {
  static constexpr int kSharedBytes = kGainBytes + kThreads * sizeof(Halves);

  Matrix partials;  // Each block's share of d_norm_weight.
};

template <bool kWhole>
struct RopeBackward : BackwardParameters {
  static constexpr int kMinBlocks = kWhole ? 2 : 1;

  // Turns `gradient` from the normalised head's into that of x.
  LAPIDARY_DEVICE void ThroughNorm(const Halves& x, bool live, Halves& gradient,
                                   Halves& d_weight) const {
    const float squares = DotOverHead(x, x);
    const float r = live ? norm.InverseRms(squares) : 0;  // With no epsilon, zeros would give NaN.
    LAPIDARY_UNROLL
    for (int side = 0; side < 2; ++side) {
      const Chunk gain = Gains(side);
      LAPIDARY_UNROLL
      for (int i = 0; i < kChunk; ++i) {
        d_weight[side][i] += gradient[side][i] * (x[side][i] * r);
        gradient[side][i] *= gain[i];
      }
    }
    const float products = DotOverHead(gradient, x);
    LAPIDARY_UNROLL
    for (int side = 0; side < 2; ++side) {
      gradient[side] =
          ChunkOf([&](int i) { return norm.Gradient(x[side][i], gradient[side][i], r, products); });
    }
  }

  LAPIDARY_DEVICE void StorePartial(const Halves& d_weight) const {
    StoreSharedChunk(kGainBytes + Padded(Team(), 0, Lane() * kChunk), d_weight[0]);
    StoreSharedChunk(kGainBytes + Padded(Team(), 1, Lane() * kChunk), d_weight[1]);
    SyncBlock();
    for (int col = ThreadIndex(); col < 2 * half; col += kThreads) {
      const int side = col < half ? 0 : 1;
      float sum = 0;
      for (int team = 0; team < teams; ++team) {
        sum += LoadShared<float>(kGainBytes + Padded(team, side, col - side * half));
      }
      StoreGlobal(ElementAt<float>(partials, BlockY() * GridWidth() + BlockX(), col), sum);
    }
  }

  LAPIDARY_DEVICE void Run() const {
    const bool normalized = IsPresent(op.norm_weight);
    if (normalized) ShareGains<kWhole>();
    Halves d_weight = {};
    for (int64_t block_token = int64_t{BlockX()} * teams; WarpHasTokens(block_token);
         block_token += int64_t{GridWidth()} * teams) {
      const int64_t token = block_token + Team();
      const bool live = token < op.input.rows;
      const Halves angles = Angles<kWhole>(token, live);
      LAPIDARY_NO_UNROLL
      for (int col = FirstCol(); col < EndCol(); col += 2 * half) {
        const auto d_output = FetchHead<kWhole>(op.d_output, token, col, live);
        const auto x = FetchHead<kWhole>(op.input, token, col, live && normalized);
        Halves gradient = Rotate(DecodeHead(op.input.dtype, d_output), angles, -1);
        if (normalized) ThroughNorm(DecodeHead(op.input.dtype, x), live, gradient, d_weight);
        StoreHead<kWhole>(op.d_input, token, col, live, gradient);
      }
    }
    if (IsPresent(op.d_norm_weight)) StorePartial(d_weight);
  }
};

template <typename Op>
void RefuseUnsupported(const char* name, const Op& op) {
  RefuseF64(name, op.input);
  if (op.head_size() > kMaxHeadSize)
    FailUnsupported(name, "the head size must be 512 or less; the CPU takes larger ones");
}

int64_t BackwardBlocks(const RopeBackwardOp& op) {
  return std::min(DivideRoundingUp(op.input.rows, BackwardParameters::For(op).teams),
                  kMaxSummingBlocks);
}

Matrix Partials(const RopeBackwardOp& op, void* data) {
  return Matrix::Dense(data, DType::kF32, op.d_norm_weight.rows * BackwardBlocks(op),
                       op.head_size());
}

}  // namespace

void Run(const Device& device, const RopeOp& op, Workspace /*workspace*/) {
  RefuseUnsupported("Rope", op);
  const auto heads = Heads<RopeOp>::For(op);
  LaunchChunked<Rope>(
      device, {.x = DivideRoundingUp(op.input.rows, heads.teams), .y = heads.kinds},
      heads.half % kChunk == 0 && RowsAreAligned({op.input, op.norm_weight, op.table, op.output}),
      heads, Heads<RopeOp>::kGainBytes);
}

int64_t WorkspaceBytes(const RopeBackwardOp& op) { return Partials(op, nullptr).bytes(); }

void Run(const Device& device, const RopeBackwardOp& op, Workspace workspace) {
  RefuseUnsupported("RopeBackward", op);
  const BackwardParameters heads = {BackwardParameters::For(op), Partials(op, workspace.data())};
  LaunchChunked<RopeBackward>(
      device, {.x = BackwardBlocks(op), .y = heads.kinds},
      heads.half % kChunk == 0 &&
          RowsAreAligned({op.input, op.norm_weight, op.table, op.d_output, op.d_input}),
      heads, BackwardParameters::kSharedBytes);
  const auto of_kind = [&](int64_t kind) -> PartialSums {
    if (kind >= op.d_norm_weight.rows) return {};
    return {heads.partials.Rows(kind * BackwardBlocks(op), BackwardBlocks(op)),
            op.d_norm_weight.Rows(kind, 1)};
  };
  AddPartials(device, of_kind(0), of_kind(1));
}

}  // namespace lapidary::cuda
