#include "ops/cuda/each_chunk.cuh"
#include "ops/cuda/ops.h"

namespace lapidary::cuda {
namespace {

struct Dropout {
  DropoutOp op;
  uint32_t threshold;
  float scale;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    const Chunk input = Load<kWhole>(op.input, at);
    const Chunk addend = op.accumulate ? Load<kWhole>(op.output, at) : Chunk{};
    const DropoutRow random(op.key, LoadGlobal(ElementAt<int32_t>(op.examples, 0, at.row)),
                            LoadGlobal(ElementAt<int32_t>(op.positions, 0, at.row)));
    Store<kWhole>(op.output, at, ChunkOf([&](int i) {
                    const bool kept = random.Bits(static_cast<uint32_t>(at.col) + i) >= threshold;
                    return addend[i] + (kept ? scale * input[i] : 0.0F);
                  }));
  }
};

}  // namespace

void Run(const Device& device, const DropoutOp& op, Workspace /*workspace*/) {
  RefuseF64("Dropout", op.input);
  LaunchForEachChunk(device, "Dropout", {op.input, op.output},
                     Dropout{op, op.threshold(), static_cast<float>(1 / (1 - op.rate))});
}

}  // namespace lapidary::cuda
