// As in rms_norm.cu, a team of warps shares a row, and each thread keeps its chunk in registers,
// here through both norms. Rows that are unaligned, or too wide for one panel, take that file's
// kernels.

#include "ops/cuda/ops.h"
#include "ops/cuda/rms_norm.cuh"
#include "ops/cuda/teams.cuh"

namespace lapidary::cuda {
namespace {

// Zeros for an absent weight.
LAPIDARY_DEVICE Chunk GainsAt(const Matrix& weight, const Norm& norm, const Place& at) {
  if (!IsPresent(weight)) return {};
  const Chunk values = Load<true>(AsF32(weight), at);
  return ChunkOf([&](int i) { return norm.gain_offset + values[i]; });
}

struct Join {
  static constexpr int kThreads = Teams::kThreads;
  static constexpr int kMinBlocks = 2;
  static constexpr int kRows = 2;

  JoinOp op;
  Norm norm;
  Teams teams;

  LAPIDARY_DEVICE void Run() const {
    Member<kRows> member(teams);
    const Chunk branch_gain = GainsAt(op.branch_weight, norm, member.InRow(0, 0));
    const Chunk gain = GainsAt(op.weight, norm, member.InRow(0, 0));
    for (int step = 0; member.HasStep(step); ++step) {
      Bits fetched[kRows];
      Chunk stream[kRows];
      LAPIDARY_UNROLL
      for (int k = 0; k < kRows; ++k) {
        fetched[k] = Fetch<true>(op.branch, member.InStep(step, k, 0));
        stream[k] = Load<true>(AsF32(op.residual), member.InStep(step, k, 0));
      }
      Chunk branch[kRows];
      Sums squares = {};
      LAPIDARY_UNROLL
      for (int k = 0; k < kRows; ++k) {
        branch[k] = Decode(op.branch.dtype, fetched[k]);
        squares.values[k] = Dot(branch[k], branch[k]);
      }
      if (IsPresent(op.branch_weight)) {
        squares = member.SumOverTeam(step, squares);
        LAPIDARY_UNROLL
        for (int k = 0; k < kRows; ++k) {
          const float r = norm.InverseRms(squares.values[k]);
          branch[k] = ChunkOf([&](int i) { return branch[k][i] * r * branch_gain[i]; });
        }
      }
      LAPIDARY_UNROLL
      for (int k = 0; k < kRows; ++k) {
        stream[k] = ChunkOf([&](int i) { return stream[k][i] + branch[k][i]; });
        Store<true>(AsF32(op.stream), member.InStep(step, k, 0), stream[k]);
        squares.values[k] = Dot(stream[k], stream[k]);
      }
      squares = member.SumOverTeam(step, squares);
      LAPIDARY_UNROLL
      for (int k = 0; k < kRows; ++k) {
        const float r = norm.InverseRms(squares.values[k]);
        Store<true>(op.output, member.InStep(step, k, 0),
                    ChunkOf([&](int i) { return stream[k][i] * r * gain[i]; }));
      }
    }
  }
};

struct JoinBackward {
  static constexpr int kThreads = Teams::kThreads;
  static constexpr int kMinBlocks = 2;

  JoinBackwardOp op;
  Norm norm;
  Teams teams;
  Matrix partials;         // Each team's share of d_weight,
  Matrix branch_partials;  // and of d_branch_weight.

  // Returns the gradient of x, and adds to that of the weight. All of the block takes part.
  LAPIDARY_DEVICE Chunk ThroughNorm(Member<1>& member, int step, const Chunk& x,
                                    const Chunk& d_output, const Chunk& gain,
                                    Chunk& d_weight) const {
    const Chunk g = ChunkOf([&](int i) { return d_output[i] * gain[i]; });
    const Sums sums = member.SumOverTeam(step, {{Dot(x, x), Dot(g, x)}});
    // With no epsilon, the zeros of a thread without a row would give NaN.
    const float r = member.InStep(step, 0, 0).count > 0 ? norm.InverseRms(sums.values[0]) : 0;
    d_weight = ChunkOf([&](int i) { return d_weight[i] + d_output[i] * (x[i] * r); });
    return ChunkOf([&](int i) { return norm.Gradient(x[i], g[i], r, sums.values[1]); });
  }

  LAPIDARY_DEVICE void Run() const {
    Member<1> member(teams);
    const bool normalizes_branch = IsPresent(op.branch_weight);
    const Chunk branch_gain = GainsAt(op.branch_weight, norm, member.InRow(0, 0));
    const Chunk gain = GainsAt(op.weight, norm, member.InRow(0, 0));
    Chunk d_weight = {};
    Chunk d_branch_weight = {};
    for (int step = 0; member.HasStep(step); ++step) {
      const Place at = member.InStep(step, 0, 0);
      const Bits d_output = Fetch<true>(op.d_output, at);
      const Bits branch = normalizes_branch ? Fetch<true>(op.branch, at) : Bits{};
      const Chunk stream = Load<true>(AsF32(op.stream), at);
      const Chunk later = Load<true>(AsF32(op.d_stream), at);
      Chunk gradient =
          ThroughNorm(member, step, stream, Decode(op.d_output.dtype, d_output), gain, d_weight);
      gradient = ChunkOf([&](int i) { return later[i] + gradient[i]; });
      Store<true>(AsF32(op.d_stream), at, gradient);
      if (normalizes_branch) {
        gradient = ThroughNorm(member, step, Decode(op.branch.dtype, branch), gradient, branch_gain,
                               d_branch_weight);
      }
      Store<true>(op.d_branch, at, gradient);
    }
    if (IsPresent(op.d_weight)) Store<true>(AsF32(partials), member.InTeamRow(0), d_weight);
    if (IsPresent(op.d_branch_weight))
      Store<true>(AsF32(branch_partials), member.InTeamRow(0), d_branch_weight);
  }
};

bool Fuses(const Teams& teams, std::initializer_list<Matrix> operands) {
  return teams.panels == 1 && teams.width % kChunk == 0 && RowsAreAligned(operands);
}

}  // namespace

void Run(const Device& device, const JoinOp& op, Workspace /*workspace*/) {
  RefuseF64("Join", op.branch);
  const Teams teams = Teams::For(op.stream);
  if (Fuses(teams, {op.branch, op.branch_weight, op.residual, op.weight, op.stream, op.output})) {
    Launch(device, {.x = teams.blocks}, Join{op, Norm::Of(op.norm, teams.width), teams},
           Teams::kSharedBytes);
    return;
  }
  if (op.branch_weight.present()) {
    Run(device, op.OfBranch(), {});
  } else {
    Run(device, AddOp{.input = op.branch, .residual = op.residual, .output = op.stream}, {});
  }
  Run(device, op.OfStream(), {});
}

int64_t WorkspaceBytes(const JoinBackwardOp& op) {
  const Teams teams = Teams::For(op.stream);
  return teams.Partials(op.d_weight, nullptr).bytes() +
         teams.Partials(op.d_branch_weight, nullptr).bytes();
}

void Run(const Device& device, const JoinBackwardOp& op, Workspace workspace) {
  RefuseF64("JoinBackward", op.stream);
  const Teams teams = Teams::For(op.stream);
  if (Fuses(teams, {op.stream, op.weight, op.branch, op.branch_weight, op.d_output, op.d_stream,
                    op.d_branch})) {
    const Matrix partials = teams.Partials(op.d_weight, workspace.data());
    const Matrix branch_partials =
        teams.Partials(op.d_branch_weight, workspace.data() + partials.bytes());
    Launch(device, {.x = teams.blocks},
           JoinBackward{op, Norm::Of(op.norm, teams.width), teams, partials, branch_partials},
           Teams::kSharedBytes);
    AddPartials(device, {partials, op.d_weight}, {branch_partials, op.d_branch_weight});
    return;
  }
  Run(device, op.OfStream(), workspace);
  if (op.branch_weight.present()) {
    Run(device, op.OfBranch(), workspace);
  } else {
    Run(device, ConvertOp{.input = op.d_stream, .output = op.d_branch}, {});
  }
}

}  // namespace lapidary::cuda
