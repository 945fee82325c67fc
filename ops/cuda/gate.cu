#include "ops/cuda/each_chunk.cuh"
#include "ops/cuda/gate_functions.cuh"
#include "ops/cuda/ops.h"

namespace lapidary::cuda {
namespace {

template <typename Function>
struct Gate {
  GateOp op;
  Function function;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    const Bits fetched[] = {Fetch<kWhole>(op.gate, at), Fetch<kWhole>(op.up, at)};
    const Chunk gate = Decode(op.gate.dtype, fetched[0]);
    const Chunk up = Decode(op.gate.dtype, fetched[1]);
    Store<kWhole>(op.output, at, ChunkOf([&](int i) { return function(gate[i]).value * up[i]; }));
  }
};

template <typename Function>
struct GateBackward {
  GateBackwardOp op;
  Function function;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    const Bits fetched[] = {Fetch<kWhole>(op.gate, at), Fetch<kWhole>(op.up, at),
                            Fetch<kWhole>(op.d_output, at)};
    const Chunk gate = Decode(op.gate.dtype, fetched[0]);
    const Chunk up = Decode(op.gate.dtype, fetched[1]);
    const Chunk d_output = Decode(op.gate.dtype, fetched[2]);
    Chunk d_gate;
    Chunk d_up;
    Chunk output;
    LAPIDARY_UNROLL
    for (int i = 0; i < kChunk; ++i) {
      const Sloped f = function(gate[i]);
      d_gate[i] = d_output[i] * up[i] * f.slope;
      d_up[i] = d_output[i] * f.value;
      output[i] = f.value * up[i];
    }
    Store<kWhole>(op.d_gate, at, d_gate);
    Store<kWhole>(op.d_up, at, d_up);
    if (IsPresent(op.output)) Store<kWhole>(op.output, at, output);
  }
};

// Launches Body<the activation's function>.
template <template <typename> typename Body, typename Op>
void LaunchGate(const Device& device, const char* name, std::initializer_list<Matrix> operands,
                const Op& op) {
  RefuseF64(name, op.gate);
  if (op.activation == Activation::kGeluTanh || op.activation == Activation::kSilu) {
    LaunchForEachChunk(device, name, operands,
                       Body<GateFunction>{op, GateFunction::Of(op.activation)});
  } else {
    LaunchForEachChunk(device, name, operands,
                       Body<PlainGateFunction>{op, {op.activation == Activation::kSigmoid}});
  }
}

}  // namespace

void Run(const Device& device, const GateOp& op, Workspace /*workspace*/) {
  LaunchGate<Gate>(device, "Gate", {op.gate, op.up, op.output}, op);
}

void Run(const Device& device, const GateBackwardOp& op, Workspace /*workspace*/) {
  LaunchGate<GateBackward>(device, "GateBackward",
                           {op.gate, op.up, op.d_output, op.d_gate, op.d_up, op.output}, op);
}

}  // namespace lapidary::cuda
