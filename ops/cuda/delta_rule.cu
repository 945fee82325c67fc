#include "ops/cuda/delta_rule.cuh"
#include "ops/cuda/ops.h"

namespace lapidary::cuda {
namespace {

// A warp takes one key head of one row.
struct MakeRowFactors {
  static constexpr int kWarps = 4;
  static constexpr int kThreads = kWarps * kWarpSize;
  static constexpr int kMinBlocks = 4;

  DeltaRuleOp op;
  RowFactors* factors;

  LAPIDARY_DEVICE void Run() const {
    const DeltaHeads& heads = op.heads;
    const int64_t row = int64_t{BlockX()} * kWarps + ThreadIndex() / kWarpSize;
    if (row >= op.input.rows) return;
    const int lane = ThreadIndex() % kWarpSize;
    const auto squares_from = [&](int64_t col) {
      const Chunk raw = Load<false>(op.input, PlaceOfLane(row, col, heads.key_size, lane));
      return ReduceLanes(Dot(raw, raw)) + static_cast<float>(DeltaHeads::kEpsilon);
    };
    const float query_scale =
        1 / sqrtf(squares_from(heads.QueryCol(BlockY())) * static_cast<float>(heads.key_size));
    const float key_scale = 1 / sqrtf(squares_from(heads.KeyCol(BlockY())));
    for (int64_t member = lane; member < heads.group(); member += kWarpSize) {
      const int64_t head = BlockY() * heads.group() + member;
      StoreGlobal(factors + (row * heads.value_heads + head),
                  RowFactors{query_scale, key_scale, expf(LogDecay(op, row, head).value),
                             Sigmoid(LoadElement(op.gates, row, head)).value});
    }
  }
};

template <bool kWhole>
struct DeltaColumns : LineTeams<DeltaRuleOp> {
  // Calls visit(i, address) for each of the lane's elements in the op's states.
  template <typename Visit>
  LAPIDARY_DEVICE void ForEachStored(const Visit& visit) const {
    if (!IsPresent(op.states) || !IsLive()) return;
    auto* const state =
        ElementAt<float>(op.states, LoadGlobal(ElementAt<int32_t>(op.state_rows, 0, BlockX())),
                         Head() * op.heads.state_size() + Line());
    LAPIDARY_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      const int64_t index = Lane() * kChunk + i;
      if (index < op.heads.key_size) visit(i, state + index * lines);
    }
  }

  LAPIDARY_DEVICE void Run() const {
    if (!WarpIsLive()) return;
    Chunk column = {};
    ForEachStored([&](int i, const float* address) { column[i] = LoadGlobal(address); });
    const int64_t end = Offset(1);
    for (int64_t row = Offset(0); row < end; ++row) {
      const float output = Step(ReadRow<kWhole>(row), column).output;
      if (Stores()) StoreElement(op.output, row, OwnCol(), output);
    }
    ForEachStored([&](int i, float* address) { StoreGlobal(address, column[i]); });
  }
};

}  // namespace

void PrepareRows(const Device& device, const DeltaRuleOp& op, RowFactors* factors) {
  RefuseF64("DeltaRule", op.input);
  Launch(device,
         {.x = DivideRoundingUp(op.input.rows, MakeRowFactors::kWarps), .y = op.heads.key_heads},
         MakeRowFactors{op, factors});
}

int64_t WorkspaceBytes(const DeltaRuleOp& op) {
  return op.input.rows * op.heads.value_heads * int64_t{sizeof(RowFactors)};
}

void Run(const Device& device, const DeltaRuleOp& op, Workspace workspace) {
  auto* const factors = reinterpret_cast<RowFactors*>(workspace.data());
  PrepareRows(device, op, factors);
  const auto teams =
      LineTeams<DeltaRuleOp>::For(op, factors, op.heads.value_size, op.heads.key_size);
  LaunchChunked<DeltaColumns>(device, teams.grid(),
                              op.heads.key_size % kChunk == 0 && RowsAreAligned({op.input}), teams);
}

}  // namespace lapidary::cuda
