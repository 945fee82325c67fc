#include <algorithm>
#include <array>

#include "ops/cpu/ops.h"

namespace lapidary::cpu {

void Run(const Device& device, const CompressOp& op, Workspace /*workspace*/) {
  const BlockKernels& codec = device.kernels.codec(op.output.dtype);
  device.ForEachSegment(op.input, [&](Segment at) {
    codec.encode(at.count, at.In(op.input).AsFloat(), op.output.Address(at.row, at.col));
    if (!op.error.present()) return;
    std::array<float, 8 * kBlockElements> decoded;
    for (int64_t col = at.col; col < at.col + at.count; col += std::ssize(decoded)) {
      const int64_t count = std::min<int64_t>(std::ssize(decoded), at.col + at.count - col);
      codec.decode(count, op.output.Address(at.row, col), 1, decoded.data());
      device.kernels.scale_add(count, -1, decoded.data(), {op.input, at.row, col},
                               {op.error, at.row, col});
    }
  });
}

void Run(const Device& device, const DecompressOp& op, Workspace /*workspace*/) {
  const BlockKernels& codec = device.kernels.codec(op.input.dtype);
  device.ForEachSegment(op.input, [&](Segment at) {
    codec.decode(at.count, op.input.Address(at.row, at.col), 1, at.In(op.output));
  });
}

}  // namespace lapidary::cpu
