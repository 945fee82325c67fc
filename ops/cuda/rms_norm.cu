// A team of warps shares a row, and each thread keeps its chunk in registers from the sums to the
// result. It also keeps its columns' gains and weight gradients from row to row. A row too wide for
// a block is cut into panels, of which all but the last are read again, from the cache.

#include "ops/cuda/ops.h"
#include "ops/cuda/rms_norm.cuh"
#include "ops/cuda/teams.cuh"

namespace lapidary::cuda {
namespace {

struct ForwardParameters {
  RmsNormOp op;
  Norm norm;
  Teams teams;
};

template <bool kWhole>
struct Normalize : ForwardParameters {
  static constexpr int kThreads = Teams::kThreads;
  static constexpr int kMinBlocks = kWhole ? 2 : 1;
  static constexpr int kRows = 3;

  struct Panel {
    Chunk x[kRows];
    Chunk residual[kRows];
    Chunk weight;
  };

  LAPIDARY_DEVICE void Read(const Member<kRows>& member, int step, int panel, Panel& held) const {
    Bits x[kRows];
    LAPIDARY_UNROLL
    for (int k = 0; k < kRows; ++k) {
      const Place at = member.InStep(step, k, panel);
      x[k] = Fetch<kWhole>(op.input, at);
      held.residual[k] = IsPresent(op.residual) ? Load<kWhole>(AsF32(op.residual), at) : Chunk{};
    }
    if (step == 0 || teams.panels > 1) {
      held.weight = Load<kWhole>(AsF32(op.weight), member.InRow(0, panel));
    }
    LAPIDARY_UNROLL
    for (int k = 0; k < kRows; ++k) held.x[k] = Decode(op.input.dtype, x[k]);
  }

  LAPIDARY_DEVICE void Run() const {
    Member<kRows> member(teams);
    Panel held = {};
    for (int step = 0; member.HasStep(step); ++step) {
      Sums squares = {};
      int panel = 0;
      do {
        Read(member, step, panel, held);
        LAPIDARY_UNROLL
        for (int k = 0; k < kRows; ++k) squares.values[k] += Dot(held.x[k], held.x[k]);
      } while (++panel < teams.panels);
      squares = member.SumOverTeam(step, squares);

      while (true) {
        --panel;
        LAPIDARY_UNROLL
        for (int k = 0; k < kRows; ++k) {
          const float r = norm.InverseRms(squares.values[k]);
          const Chunk output = ChunkOf([&](int i) {
            return held.residual[k][i] + held.x[k][i] * r * (norm.gain_offset + held.weight[i]);
          });
          Store<kWhole>(op.output, member.InStep(step, k, panel), output);
        }
        if (panel == 0) break;
        Read(member, step, panel - 1, held);
      }
    }
  }
};

struct BackwardParameters {
  RmsNormBackwardOp op;
  Norm norm;
  Teams teams;
  Matrix partials;  // Each team's share of d_weight.
};

template <bool kWhole>
struct NormalizeBackward : BackwardParameters {
  static constexpr int kThreads = Teams::kThreads;
  static constexpr int kMinBlocks = kWhole ? 2 : 1;
  static constexpr int kRows = 2;

  struct Panel {
    Chunk x[kRows];
    Chunk d_output[kRows];
    Bits d_input[kRows];
    Chunk gain;
  };

  LAPIDARY_DEVICE void Read(const Member<kRows>& member, int step, int panel, Panel& held) const {
    Bits x[kRows];
    Bits d_output[kRows];
    LAPIDARY_UNROLL
    for (int k = 0; k < kRows; ++k) {
      const Place at = member.InStep(step, k, panel);
      x[k] = Fetch<kWhole>(op.input, at);
      d_output[k] = Fetch<kWhole>(op.d_output, at);
      held.d_input[k] = op.accumulate ? Fetch<kWhole>(op.d_input, at) : Bits{};
    }
    if (step == 0 || teams.panels > 1) {
      const Chunk weight = Load<kWhole>(AsF32(op.weight), member.InRow(0, panel));
      held.gain = ChunkOf([&](int i) { return norm.gain_offset + weight[i]; });
    }
    LAPIDARY_UNROLL
    for (int k = 0; k < kRows; ++k) {
      held.x[k] = Decode(op.input.dtype, x[k]);
      held.d_output[k] = Decode(op.d_output.dtype, d_output[k]);
    }
  }

  // `sums` has each row's sum of x^2, then each row's sum of g x.
  LAPIDARY_DEVICE void Write(const Member<kRows>& member, int step, int panel, const Panel& held,
                             const Sums& sums, Chunk& d_weight) const {
    const bool sums_weight = IsPresent(op.d_weight);
    if (sums_weight && teams.panels > 1) {
      d_weight = step == 0 ? Chunk{} : Load<kWhole>(AsF32(partials), member.InTeamRow(panel));
    }
    LAPIDARY_UNROLL
    for (int k = 0; k < kRows; ++k) {
      const Place at = member.InStep(step, k, panel);
      if (at.count <= 0) continue;
      const float r = norm.InverseRms(sums.values[k]);
      Chunk d_input = Decode(op.d_input.dtype, held.d_input[k]);
      LAPIDARY_UNROLL
      for (int i = 0; i < kChunk; ++i) {
        const float d_y = held.d_output[k][i];
        d_input[i] += norm.Gradient(held.x[k][i], d_y * held.gain[i], r, sums.values[kRows + k]);
        d_weight[i] += d_y * (held.x[k][i] * r);
      }
      Store<kWhole>(op.d_input, at, d_input);
    }
    if (sums_weight && (teams.panels > 1 || !member.HasStep(step + 1))) {
      Store<kWhole>(AsF32(partials), member.InTeamRow(panel), d_weight);
    }
  }

  LAPIDARY_DEVICE void Run() const {
    Member<kRows> member(teams);
    Panel held = {};
    Chunk d_weight = {};
    for (int step = 0; member.HasStep(step); ++step) {
      Sums sums = {};
      int panel = 0;
      do {
        Read(member, step, panel, held);
        LAPIDARY_UNROLL
        for (int k = 0; k < kRows; ++k) {
          const Chunk g = ChunkOf([&](int i) { return held.d_output[k][i] * held.gain[i]; });
          sums.values[k] += Dot(held.x[k], held.x[k]);
          sums.values[kRows + k] += Dot(g, held.x[k]);
        }
      } while (++panel < teams.panels);
      sums = member.SumOverTeam(step, sums);

      while (true) {
        Write(member, step, --panel, held, sums, d_weight);
        if (panel == 0) break;
        Read(member, step, panel - 1, held);
      }
    }
  }
};

}  // namespace

void Run(const Device& device, const RmsNormOp& op, Workspace /*workspace*/) {
  RefuseF64("RmsNorm", op.input);
  const Teams teams = Teams::For(op.input);
  LaunchChunked<Normalize>(
      device, {.x = teams.blocks},
      teams.width % kChunk == 0 && RowsAreAligned({op.input, op.weight, op.residual, op.output}),
      ForwardParameters{op, Norm::Of(op.norm, teams.width), teams}, Teams::kSharedBytes);
}

int64_t WorkspaceBytes(const RmsNormBackwardOp& op) {
  return Teams::For(op.input).Partials(op.d_weight, nullptr).bytes();
}

void Run(const Device& device, const RmsNormBackwardOp& op, Workspace workspace) {
  RefuseF64("RmsNormBackward", op.input);
  const Teams teams = Teams::For(op.input);
  const Matrix partials = teams.Partials(op.d_weight, workspace.data());
  LaunchChunked<NormalizeBackward>(
      device, {.x = teams.blocks},
      teams.width % kChunk == 0 && RowsAreAligned({op.input, op.weight, op.d_output, op.d_input}),
      BackwardParameters{op, Norm::Of(op.norm, teams.width), teams, partials}, Teams::kSharedBytes);
  AddPartials(device, {partials, op.d_weight});
}

}  // namespace lapidary::cuda
