#include <algorithm>
#include <array>
#include <utility>

#include "ops/cpu/ops.h"
#include "util/error.h"

namespace lapidary::cpu {
namespace {

// A row for each worker, in which the gradients of one index are added.
struct RowSums : PerWorker {
  RowSums(Arena& arena, const Device& device, const GatherBackwardOp& op)
      : PerWorker(arena, device, op.d_table.cols * SizeOf(DType::kF32)) {}
};

}  // namespace

void Run(const Device& device, const GatherOp& op, Workspace /*workspace*/) {
  CheckIndices(GatherOp::kName, "indices", op.indices, op.table.rows);
  const auto* indices = op.indices.Row<int32_t>(0);
  device.ForEachSegment(op.output, [&](Segment at) {
    const auto scale = static_cast<float>(op.scale);
    if (IsBlock(op.table.dtype)) {
      device.kernels.codec(op.table.dtype)
          .decode(at.count, op.table.Address(indices[at.row], at.col), scale, at.In(op.output));
    } else {
      device.kernels.scale_add(at.count, scale, {op.table, indices[at.row], at.col}, {},
                               at.In(op.output));
    }
  });
}

void Run(const Device& device, const ScatterOp& op, Workspace /*workspace*/) {
  CheckIndices(ScatterOp::kName, "indices", op.indices, op.table.rows);
  const auto* indices = op.indices.Row<int32_t>(0);
  device.ForEachSegment(op.input, [&](Segment at) {
    if (!IsBlock(op.table.dtype)) {
      device.kernels.convert(at.count, at.In(op.input), {op.table, indices[at.row], at.col});
      return;
    }
    std::array<float, 8 * kBlockElements> values;
    for (int64_t col = at.col; col < at.col + at.count; col += std::ssize(values)) {
      const int64_t count = std::min<int64_t>(std::ssize(values), at.col + at.count - col);
      device.kernels.convert(count, {op.input, at.row, col}, values.data());
      device.kernels.codec(op.table.dtype)
          .encode(count, values.data(), op.table.Address(indices[at.row], col));
    }
  });
}

int64_t WorkspaceBytes(const Device& device, const GatherBackwardOp& op) {
  return BytesFor<RowSums>(device, op);
}

void Run(const Device& device, const GatherBackwardOp& op, Workspace workspace) {
  const int64_t count = op.d_output.rows;
  const int64_t width = op.d_output.cols;
  CheckIndices(GatherBackwardOp::kName, "indices", op.indices, op.d_table.rows);
  CheckIndices(GatherBackwardOp::kName, "order", op.order, count);
  const auto* order = op.order.Row<int32_t>(0);
  const auto index_at = [&](int64_t place) { return op.indices.Row<int32_t>(0)[order[place]]; };
  for (int64_t place = 1; place < count; ++place) {
    Require(
        std::pair(index_at(place - 1), order[place - 1]) < std::pair(index_at(place), order[place]),
        "{}: order is not sorted at {}", GatherBackwardOp::kName, place);
  }

  Arena arena(workspace);
  const RowSums sums(arena, device, op);
  // Whoever gets the first of a run of equal indices adds them all.
  device.ForEachRow(count, device.Divide(op.d_output).rows_each(), [&](int64_t first, int worker) {
    const int32_t index = index_at(first);
    if (first > 0 && index_at(first - 1) == index) return;
    float* const sum = sums.Values(worker);
    for (int64_t place = first; place < count && index_at(place) == index; ++place) {
      device.kernels.scale_add(width, 1, {op.d_output, order[place]},
                               place == first ? nullptr : sum, sum);
    }
    const Floats d_row(op.d_table, index);
    device.kernels.scale_add(width, static_cast<float>(op.scale), sum, d_row, d_row);
  });
}

}  // namespace lapidary::cpu
