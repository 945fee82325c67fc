#include <numbers>

#include "ops/cuda/each_chunk.cuh"
#include "ops/cuda/ops.h"

namespace lapidary::cuda {
namespace {

// Both are f(x) = x sigmoid(u) with u = linear x + cubic x^3, as (1 + tanh(y)) / 2 = sigmoid(2 y).
struct GateFunction {
  float linear = 1;
  float cubic = 0;

  static GateFunction Of(Activation activation) {
    if (activation == Activation::kSilu) return {};
    constexpr double kLinear = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return {static_cast<float>(kLinear), static_cast<float>(kLinear * 0.044715)};
  }

  struct Result {
    float value;
    float slope;
  };

  LAPIDARY_DEVICE Result operator()(float x) const {
    const float cubic_term = cubic * x * x;
    const float u = x * (linear + cubic_term);
    // sigmoid(|u|) and sigmoid(-|u|), so that nothing overflows or cancels.
    const float e = Exp2(-std::numbers::log2e_v<float> * fabsf(u));
    const float larger = Reciprocal(1 + e);
    const float smaller = e * larger;
    const float sigmoid = u < 0 ? smaller : larger;
    return {x * sigmoid, sigmoid + x * (smaller * larger) * (linear + 3 * cubic_term)};
  }
};

struct Gate {
  GateOp op;
  GateFunction function;

  template <bool kWhole>
  LAPIDARY_DEVICE void Apply(const Place& at) const {
    const Bits fetched[] = {Fetch<kWhole>(op.gate, at), Fetch<kWhole>(op.up, at)};
    const Chunk gate = Decode(op.gate.dtype, fetched[0]);
    const Chunk up = Decode(op.gate.dtype, fetched[1]);
    Store<kWhole>(op.output, at, ChunkOf([&](int i) { return function(gate[i]).value * up[i]; }));
  }
};

struct GateBackward {
  GateBackwardOp op;
  GateFunction function;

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
      const GateFunction::Result f = function(gate[i]);
      d_gate[i] = d_output[i] * up[i] * f.slope;
      d_up[i] = d_output[i] * f.value;
      output[i] = f.value * up[i];
    }
    Store<kWhole>(op.d_gate, at, d_gate);
    Store<kWhole>(op.d_up, at, d_up);
    if (IsPresent(op.output)) Store<kWhole>(op.output, at, output);
  }
};

}  // namespace

void Run(const Device& device, const GateOp& op, Workspace /*workspace*/) {
  RefuseF64("Gate", op.gate);
  LaunchForEachChunk(device, "Gate", {op.gate, op.up, op.output},
                     Gate{op, GateFunction::Of(op.activation)});
}

void Run(const Device& device, const GateBackwardOp& op, Workspace /*workspace*/) {
  RefuseF64("GateBackward", op.gate);
  LaunchForEachChunk(device, "GateBackward",
                     {op.gate, op.up, op.d_output, op.d_gate, op.d_up, op.output},
                     GateBackward{op, GateFunction::Of(op.activation)});
}

}  // namespace lapidary::cuda
