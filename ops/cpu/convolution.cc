#include "ops/cpu/ops.h"
#include "ops/cpu/run_sums.h"

namespace lapidary::cpu {
namespace {

// The weight with a row for each distance, so that a vector holds neighbouring channels.
struct WeightByDistance {
  WeightByDistance(Arena& arena, const Matrix& weight)
      : rows(arena.Allocate(DType::kF32, weight.cols, weight.rows)) {}

  // Calls visit(an element here, the same one in `weight`).
  template <typename Visit>
  void Pair(const Matrix& weight, const Visit& visit) const {
    for (int64_t distance = 0; distance < rows.rows; ++distance) {
      auto* const own = rows.Row<float>(distance);
      for (int64_t channel = 0; channel < rows.cols; ++channel)
        visit(own[channel], weight.Row<float>(channel)[rows.rows - 1 - distance]);
    }
  }

  void CopyFrom(const Matrix& weight) const {
    Pair(weight, [](float& own, float other) { own = other; });
  }

  Matrix rows;
};

template <typename Op>
int64_t ReachOf(const Op& op, int64_t row) {
  return std::min<int64_t>({op.positions.template Row<int32_t>(0)[row], row, op.weight.cols - 1});
}

template <typename Op>
Taps TapsOf(const Op& op, const WeightByDistance& weight, int64_t row) {
  Taps taps = {.count = ReachOf(op, row) + 1, .bias = Floats(op.bias, 0)};
  for (int64_t distance = 0; distance < taps.count; ++distance) {
    taps.weights[distance] = weight.rows.Row<float>(distance);
    taps.rows[distance] = {op.input, row - distance};
  }
  return taps;
}

struct ConvolutionScratch {
  ConvolutionScratch(Arena& arena, const Device& device, const ConvolutionBackwardOp& op)
      : weight(arena, op.weight),
        d_weight(arena, op.weight),
        d_weight_runs(arena,
                      op.d_weight.present()
                          ? Matrix::Dense(d_weight.rows.data, DType::kF32, 1, op.weight.size())
                          : Matrix{},
                      op.input.rows),
        d_sums(arena, device, BytesOf(DType::kF32, op.weight.size())) {}

  WeightByDistance weight;
  WeightByDistance d_weight;
  RunSums d_weight_runs;
  PerWorker d_sums;  // Of the last few rows, in a ring.
};

// A row's gradient needs the d_sum of the rows after it, so a run goes a little way into the next.
void DifferentiateRun(const Kernels& kernels, const ConvolutionBackwardOp& op,
                      const ConvolutionScratch& scratch, int64_t first, int worker) {
  const int64_t taps = op.weight.cols;
  const int64_t channels = op.input.cols;
  const int64_t end = std::min(first + RunSums::kRun, op.input.rows);
  const auto d_sum_of = [&](int64_t row) {
    return scratch.d_sums.Values(worker) + row % taps * channels;
  };
  int64_t next = first;  // The first row without a d_sum.
  for (int64_t row = first; row < end; ++row) {
    const int64_t readers_end = std::min(row + taps, op.input.rows);
    for (; next < readers_end; ++next) {
      kernels.convolve_backward(channels, TapsOf(op, scratch.weight, next), op.silu,
                                {op.d_output, next}, d_sum_of(next),
                                next < end ? scratch.d_weight_runs.For(next) : nullptr);
    }
    Taps readers;
    for (int64_t reader = row; reader < readers_end; ++reader) {
      if (reader - row > ReachOf(op, reader)) continue;
      readers.weights[readers.count] = scratch.weight.rows.Row<float>(reader - row);
      readers.rows[readers.count++] = d_sum_of(reader);
    }
    kernels.convolve(channels, readers, false, {op.d_input, row});
  }
}

}  // namespace

int64_t WorkspaceBytes(const Device& /*device*/, const ConvolutionOp& op) {
  return BytesFor<WeightByDistance>(op.weight);
}

void Run(const Device& device, const ConvolutionOp& op, Workspace workspace) {
  CheckIndices(ConvolutionOp::kName, "positions", op.positions, INT32_MAX);
  Arena arena(workspace);
  const WeightByDistance weight(arena, op.weight);
  weight.CopyFrom(op.weight);
  device.ForEachRow(op.input.rows, RunSums::kRun, [&](int64_t row, int /*worker*/) {
    device.kernels.convolve(op.input.cols, TapsOf(op, weight, row), op.silu, {op.output, row});
  });
}

int64_t WorkspaceBytes(const Device& device, const ConvolutionBackwardOp& op) {
  return BytesFor<ConvolutionScratch>(device, op);
}

void Run(const Device& device, const ConvolutionBackwardOp& op, Workspace workspace) {
  CheckIndices(ConvolutionBackwardOp::kName, "positions", op.positions, INT32_MAX);
  Arena arena(workspace);
  const ConvolutionScratch scratch(arena, device, op);
  scratch.weight.CopyFrom(op.weight);
  device.ForEachTask(DivideRoundingUp(op.input.rows, RunSums::kRun), [&](int64_t run, int worker) {
    DifferentiateRun(device.kernels, op, scratch, run * RunSums::kRun, worker);
  });
  if (!op.d_weight.present()) return;
  scratch.d_weight.CopyFrom(op.d_weight);
  scratch.d_weight_runs.Finish(device);
  scratch.d_weight.Pair(op.d_weight, [](float own, float& other) { other = own; });
}

}  // namespace lapidary::cpu
