#include <algorithm>

#include "ops/cuda/blas.h"
#include "ops/cuda/matmul_fallback.h"
#include "ops/cuda/ops.h"
#include "util/arena.h"
#include "util/integer.h"

namespace lapidary::cuda {
namespace {

bool BroadcastsBias(const MatmulOp& op) { return op.bias.present() && op.bias.cols != op.c.cols; }

// c = bias, or c += bias, as a product with no depth.
void ApplyBias(const Device& device, const Matrix& bias, const Matrix& c, bool accumulate) {
  MultiplyPlainly(device, {.a = {.dtype = c.dtype, .rows = c.rows},
                           .b = {.dtype = c.dtype, .cols = c.cols},
                           .bias = bias,
                           .c = c,
                           .accumulate = accumulate});
}

// The epilogue takes only a whole vector.
int64_t BiasBytes(const MatmulOp& op) {
  return op.bias.present() ? op.c.cols * SizeOf(op.c.dtype) : 0;
}

// The columns of c for which a compressed b is decoded at once: enough to fill the GPU.
int64_t PanelCols(const MatmulOp& op) {
  constexpr int64_t kPanelElements = 1 << 24;
  return std::min(op.c.cols, RoundUp(kPanelElements / std::max<int64_t>(op.depth(), 1) + 1, 256));
}

int64_t PanelBytes(const MatmulOp& op) {
  if (!IsBlock(op.b.dtype)) return 0;
  return RoundUp(PanelCols(op) * op.depth() * SizeOf(op.a.dtype), Arena::kAlignment);
}

void Multiply(const Device& device, const MatmulOp& op, Workspace workspace) {
  // cuBLASLt has refused dimensions of 1, and such products are bound by memory anyway.
  if (std::min({op.c.rows, op.c.cols, op.depth()}) <= 1) {
    MultiplyPlainly(device, op);
    return;
  }

  MatmulOp rest = op;
  if (BroadcastsBias(op)) {
    rest.bias = Matrix::Dense(workspace.data(), op.c.dtype, 1, op.c.cols);
    ApplyBias(device, op.bias, rest.bias, false);
  }
  if (device.blas->Multiply(rest)) return;

  // Without the epilogue, the bias goes first, unless adding it to c would be a second rounding.
  if (op.bias.present() && (!op.accumulate || op.c.dtype == Wide(op.c.dtype))) {
    ApplyBias(device, op.bias, op.c, op.accumulate);
    rest.bias = {};
    rest.accumulate = true;
    if (device.blas->Multiply(rest)) return;
  }

  // Below this many multiply-adds for each multiprocessor, the launch is most of the cost.
  constexpr int64_t kNoticeable = 1 << 20;
  if (op.c.size() * op.depth() >= kNoticeable * device.multiprocessors) {
    device.blas->ReportSlowProduct(op);
  }
  MultiplyPlainly(device, rest);
}

}  // namespace

int64_t WorkspaceBytes(const MatmulOp& op) { return PanelBytes(op) + BiasBytes(op); }

void Run(const Device& device, const MatmulOp& op, Workspace workspace) {
  if (op.batch > 1) {
    for (int64_t index = 0; index < op.batch; ++index) Run(device, op.Item(index), workspace);
    return;
  }
  if (!IsBlock(op.b.dtype)) {
    Multiply(device, op, workspace);
    return;
  }
  for (int64_t first = 0; first < op.c.cols; first += PanelCols(op)) {
    const int64_t count = std::min(PanelCols(op), op.c.cols - first);
    const Matrix blocks = op.transpose_b ? op.b.Rows(first, count) : op.b.Cols(first, count);
    MatmulOp panel = op;
    panel.b = Matrix::Dense(workspace.data(), op.a.dtype, blocks.rows, blocks.cols);
    panel.c = op.c.Cols(first, count);
    if (!BroadcastsBias(op)) panel.bias = op.bias.Cols(first, count);
    Run(device, DecompressOp{.input = blocks, .output = panel.b}, {});
    Multiply(device, panel, workspace.subspan(PanelBytes(op)));
  }
}

}  // namespace lapidary::cuda
