#include "ops/cuda/attention.h"

#include <algorithm>
#include <initializer_list>

#include "ops/cuda/head_sizes.h"
#include "ops/cuda/ops.h"

namespace lapidary::cuda {
namespace {

void CheckSupported(const AttentionOp& op, const char* name) {
  if (op.query.dtype == DType::kF64) FailUnsupported(name, "use fp32, bf16 or fp16, not fp64");
  // Kernels add up to three row numbers in an int.
  constexpr int64_t kMaxRows = int64_t{1} << 29;
  if (std::max({op.query.rows, op.key.rows, op.sequences()}) > kMaxRows) {
    FailUnsupported(name, "use at most 2^29 queries, keys and sequences");
  }
}

// The stride matters even for one row: copies that fill a tile with zeros name the rows after it.
bool CanBeTiled(std::initializer_list<Matrix> operands) {
  return std::ranges::all_of(operands, [](const Matrix& operand) {
    return reinterpret_cast<uintptr_t>(operand.data) % 16 == 0 &&
           operand.stride * SizeOf(operand.dtype) % 16 == 0;
  });
}

bool SuitsFlash(const AttentionOp& op) {
  const auto are_its_own = [&](const HeadSizes& sizes) {
    return sizes.head == op.head_size() && sizes.value == op.value_size();
  };
  return SizeOf(op.query.dtype) == 2 && std::ranges::any_of(kFlashSizes, are_its_own) &&
         !op.masked() && op.settings.dropout.rate == 0 &&
         CanBeTiled({op.query, op.key, op.value, op.output});
}

Matrix Deltas(const AttentionBackwardOp& op, void* data) {
  return Matrix::Dense(data, DType::kF32, op.settings.query_heads, op.query.rows);
}

}  // namespace

void Run(const Device& device, const AttentionOp& op, Workspace /*workspace*/) {
  CheckSupported(op, "Attention");
  if (SuitsFlash(op)) {
    RunFlashForward(device, op);
  } else {
    RunPlainForward(device, op);
  }
  if (!op.weights.present()) return;
  Run(device, FillOp{.output = op.weights}, {});
  RunPlainWeights(device, op);
}

int64_t WorkspaceBytes(const AttentionBackwardOp& op) { return Deltas(op, nullptr).bytes(); }

void Run(const Device& device, const AttentionBackwardOp& op, Workspace workspace) {
  CheckSupported(op.forward(), "AttentionBackward");
  const Matrix deltas = Deltas(op, workspace.data());
  if (SuitsFlash(op.forward()) && CanBeTiled({op.d_output, op.d_query, op.d_key, op.d_value})) {
    RunFlashQueryGradient(device, op, deltas);
    RunFlashKeyGradients(device, op, deltas);
  } else {
    RunPlainBackward(device, op, deltas);
  }
}

}  // namespace lapidary::cuda
