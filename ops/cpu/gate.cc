#include "ops/cpu/ops.h"

namespace lapidary::cpu {

void Run(const Device& device, const GateOp& op, Workspace /*workspace*/) {
  device.ForEachSegment(op.gate, [&](Segment at) {
    device.kernels.gate(at.count, op.activation, at.In(op.gate), at.In(op.up), at.In(op.output));
  });
}

void Run(const Device& device, const GateBackwardOp& op, Workspace /*workspace*/) {
  device.ForEachSegment(op.gate, [&](Segment at) {
    device.kernels.gate_backward(at.count, op.activation, at.In(op.gate), at.In(op.up),
                                 at.In(op.d_output), at.In(op.d_gate), at.In(op.d_up),
                                 at.In(op.output));
  });
}

}  // namespace lapidary::cpu
