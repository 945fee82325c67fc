#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/cpu/ops.h"
#include "ops/cpu/run_sums.h"

namespace lapidary::cpu {

void Run(const Device& device, const FillOp& op, Workspace /*workspace*/) {
  const Matrix& output = op.output;
  const auto value = static_cast<float>(op.value);
  device.ForEachSegment(output, [&](Segment at) {
    if (output.dtype == DType::kF64) {
      std::fill_n(output.Row<double>(at.row) + at.col, at.count, op.value);
    } else if (output.dtype == DType::kF32) {
      std::fill_n(output.Row<float>(at.row) + at.col, at.count, value);
    } else {
      std::fill_n(output.Row<uint16_t>(at.row) + at.col, at.count, EncodeBf16(value));
    }
  });
}

void Run(const Device& device, const ConvertOp& op, Workspace /*workspace*/) {
  device.ForEachSegment(op.input, [&](Segment at) {
    if (op.scale == 1) {
      device.kernels.convert(at.count, at.In(op.input), at.In(op.output));
    } else {
      device.kernels.scale_add(at.count, static_cast<float>(op.scale), at.In(op.input), {},
                               at.In(op.output));
    }
  });
}

void Run(const Device& device, const ScaleOp& op, Workspace workspace) {
  Run(device, ConvertOp{.input = op.input, .output = op.output, .scale = *op.factor.Row<float>(0)},
      workspace);
}

void Run(const Device& device, const AddOp& op, Workspace /*workspace*/) {
  device.ForEachSegment(op.input, [&](Segment at) {
    device.kernels.scale_add(at.count, 1, at.In(op.input), at.In(op.residual), at.In(op.output));
  });
}

int64_t WorkspaceBytes(const Device& /*device*/, const SumOp& op) {
  return Pieces(op.input).count() * SizeOf(DType::kF64);
}

void Run(const Device& device, const SumOp& op, Workspace workspace) {
  const Pieces pieces(op.input);
  auto* const sums = reinterpret_cast<double*>(workspace.data());
  device.ForEachTask(pieces.count(), [&](int64_t piece, int /*worker*/) {
    double sum = 0;
    pieces.ForEachSegment(piece, [&](Segment at) {
      sum += device.kernels.sum(at.count, at.In(op.input).AsFloat(), op.squares);
    });
    sums[piece] = sum;
  });
  *op.total.Row<double>(0) += std::accumulate(sums, sums + pieces.count(), 0.0);
}

int64_t WorkspaceBytes(const Device& /*device*/, const SumRowsOp& op) {
  return BytesFor<RunSums>(op.total, op.input.rows);
}

void Run(const Device& device, const SumRowsOp& op, Workspace workspace) {
  Arena arena(workspace);
  const RunSums sums(arena, op.total, op.input.rows);
  device.ForEachRow(op.input.rows, RunSums::kRun, [&](int64_t row, int /*worker*/) {
    float* const sum = sums.For(row);
    device.kernels.scale_add(op.input.cols, 1, {op.input, row}, sum, sum);
  });
  sums.Finish(device);
}

void Run(const Device& device, const NormalizeOp& op, Workspace workspace) {
  const double norm =
      std::max(std::sqrt(*op.sum_of_squares.Row<double>(0)), NormalizeOp::kLeastNorm);
  Run(device, ConvertOp{.input = op.input, .output = op.output, .scale = 1 / norm}, workspace);
}

}  // namespace lapidary::cpu
