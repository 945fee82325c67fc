// A thread takes one channel down a run of rows, with the last few inputs in its registers. Block
// (x, y) has run x of the channels from y kThreads on.

#include "ops/cuda/gate_functions.cuh"
#include "ops/cuda/ops.h"
#include "ops/cuda/reduce.cuh"
#include "util/integer.h"

namespace lapidary::cuda {
namespace {

constexpr int kTaps = kMaxTaps;
constexpr int64_t kShortestRun = 32;

using ByDistance = std::array<float, kTaps>;

int64_t CountRuns(int64_t rows) {
  return std::min(DivideRoundingUp(rows, kShortestRun), kMaxSummingBlocks);
}

template <typename Op>
struct ChannelRuns {
  static constexpr int kThreads = 128;
  static constexpr int kMinBlocks = 4;

  Op op;

  Grid grid() const {
    return {.x = CountRuns(op.input.rows), .y = DivideRoundingUp(op.input.cols, kThreads)};
  }

  static LAPIDARY_DEVICE int64_t Channel() { return int64_t{BlockY()} * kThreads + ThreadIndex(); }
  LAPIDARY_DEVICE int64_t StartOf(int run) const { return op.input.rows * run / GridWidth(); }

  // One channel's weights, and its inputs up to the present row.
  struct Window {
    ByDistance weights;
    ByDistance inputs;
    float bias;
    int reach;

    LAPIDARY_DEVICE float Sum() const {
      float sum = bias;
      LAPIDARY_UNROLL
      for (int distance = 0; distance < kTaps; ++distance) {
        if (distance <= reach) sum += weights[distance] * inputs[distance];
      }
      return sum;
    }
  };

  // Ready to move on to `row`.
  LAPIDARY_DEVICE Window OpenBefore(int64_t row) const {
    Window window = {};
    const int64_t taps = op.weight.cols;
    if (IsPresent(op.bias)) window.bias = LoadElement(op.bias, 0, Channel());
    LAPIDARY_UNROLL
    for (int distance = 0; distance < kTaps; ++distance) {
      if (distance >= taps) continue;
      window.weights[distance] = LoadElement(AsF32(op.weight), Channel(), taps - 1 - distance);
      if (distance < row)
        window.inputs[distance] = LoadElement(op.input, row - 1 - distance, Channel());
    }
    return window;
  }

  LAPIDARY_DEVICE void MoveOn(Window& window, int64_t row) const {
    LAPIDARY_UNROLL
    for (int distance = kTaps - 1; distance > 0; --distance)
      window.inputs[distance] = window.inputs[distance - 1];
    window.inputs[0] = LoadElement(op.input, row, Channel());
    const int64_t position = LoadGlobal(ElementAt<int32_t>(op.positions, 0, row));
    const int64_t reach = position < row ? position : row;
    window.reach = static_cast<int>(reach < op.weight.cols ? reach : op.weight.cols - 1);
  }
};

struct Convolve : ChannelRuns<ConvolutionOp> {
  LAPIDARY_DEVICE void Run() const {
    if (Channel() >= op.input.cols) return;
    const int64_t first = StartOf(BlockX());
    const int64_t end = StartOf(BlockX() + 1);
    Window window = OpenBefore(first);
    for (int64_t row = first; row < end; ++row) {
      MoveOn(window, row);
      const float sum = window.Sum();
      StoreElement(op.output, row, Channel(), op.silu ? GateFunction()(sum).value : sum);
    }
  }
};

// A row's gradient is finished kTaps - 1 rows later, so a run goes that far into the next.
struct ConvolveBackward : ChannelRuns<ConvolutionBackwardOp> {
  Matrix partials;  // [runs * kTaps, channels]: each run's share of d_weight, by distance

  LAPIDARY_DEVICE void Run() const {
    if (Channel() >= op.input.cols) return;
    const int64_t first = StartOf(BlockX());
    const int64_t end = StartOf(BlockX() + 1);
    Window window = OpenBefore(first);
    ByDistance d_inputs = {};
    ByDistance d_weights = {};
    for (int64_t row = first; row < end + kTaps - 1; ++row) {
      if (row < op.input.rows) AddRow(row, row < end, window, d_inputs, d_weights);
      if (row - (kTaps - 1) >= first)
        StoreElement(op.d_input, row - (kTaps - 1), Channel(), d_inputs[kTaps - 1]);
      LAPIDARY_UNROLL
      for (int distance = kTaps - 1; distance > 0; --distance)
        d_inputs[distance] = d_inputs[distance - 1];
      d_inputs[0] = 0;
    }
    if (!IsPresent(op.d_weight)) return;
    LAPIDARY_UNROLL
    for (int distance = 0; distance < kTaps; ++distance)
      StoreElement(AsF32(partials), BlockX() * kTaps + distance, Channel(), d_weights[distance]);
  }

  LAPIDARY_DEVICE void AddRow(int64_t row, bool is_own, Window& window, ByDistance& d_inputs,
                              ByDistance& d_weights) const {
    MoveOn(window, row);
    float d_sum = LoadElement(op.d_output, row, Channel());
    if (op.silu) d_sum *= GateFunction()(window.Sum()).slope;
    LAPIDARY_UNROLL
    for (int distance = 0; distance < kTaps; ++distance) {
      if (distance > window.reach) continue;
      d_inputs[distance] += window.weights[distance] * d_sum;
      if (is_own) d_weights[distance] += window.inputs[distance] * d_sum;
    }
  }
};

// Block (x, y) has distance x.
struct AddTapGradients : ChannelRuns<ConvolutionBackwardOp> {
  Matrix partials;

  LAPIDARY_DEVICE void Run() const {
    if (Channel() >= op.input.cols) return;
    const int64_t tap = op.weight.cols - 1 - BlockX();
    float sum = LoadElement(AsF32(op.d_weight), Channel(), tap);
    for (int64_t row = BlockX(); row < partials.rows; row += kTaps)
      sum += LoadElement(AsF32(partials), row, Channel());
    StoreElement(AsF32(op.d_weight), Channel(), tap, sum);
  }
};

Matrix TapPartials(const ConvolutionBackwardOp& op, void* data) {
  const int64_t runs = op.d_weight.present() ? CountRuns(op.input.rows) : 0;
  return Matrix::Dense(data, DType::kF32, runs * kTaps, op.input.cols);
}

}  // namespace

void Run(const Device& device, const ConvolutionOp& op, Workspace /*workspace*/) {
  RefuseF64("Convolution", op.input);
  const Convolve kernel = {{op}};
  Launch(device, kernel.grid(), kernel);
}

int64_t WorkspaceBytes(const ConvolutionBackwardOp& op) { return TapPartials(op, nullptr).bytes(); }

void Run(const Device& device, const ConvolutionBackwardOp& op, Workspace workspace) {
  RefuseF64("ConvolutionBackward", op.input);
  const ConvolveBackward kernel = {{op}, TapPartials(op, workspace.data())};
  Launch(device, kernel.grid(), kernel);
  if (kernel.partials.rows == 0) return;
  Launch(device, {.x = op.weight.cols, .y = kernel.grid().y},
         AddTapGradients{{op}, kernel.partials});
}

}  // namespace lapidary::cuda
