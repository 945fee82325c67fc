// Chooses the kernels for an attention op, and divides its workspace among them.

#include "ops/cuda/attention.h"

#include <algorithm>
#include <initializer_list>
#include <string>

#include "ops/cuda/head_sizes.h"
#include "ops/cuda/ops.h"
#include "util/arena.h"
#include "util/format.h"
#include "util/integer.h"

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

// Why an op in 16 bits cannot use the flash kernels wherever its operands lie. Empty if it can.
std::string ObstacleToFlash(const AttentionOp& op) {
  if (op.masked()) return "it has a mask";
  if (op.settings.dropout.rate > 0) return "it has dropout";
  if (op.head_size() < 16) return "its head size is below 16";
  if (op.head_size() % 8 != 0 || op.value_size() % 8 != 0)
    return Format("its head size of {} is not a multiple of 8",
                  op.head_size() % 8 != 0 ? op.head_size() : op.value_size());
  if (ChooseFlashSizes(op.head_size(), op.value_size()) < 0)
    return Format("its head size of {} is above all in LAPIDARY_HEAD_SIZES",
                  std::max(op.head_size(), op.value_size()));
  return "";
}

bool MayUseFlash(const AttentionOp& op) {
  return SizeOf(op.query.dtype) == 2 && ObstacleToFlash(op).empty();
}

bool MayUseFp8(const AttentionOp& op) {
  return op.settings.fp8 && op.query.dtype == DType::kBF16 && op.head_size() == kFp8HeadSize &&
         op.value_size() == kFp8HeadSize;
}

// Tells the user if only the op stands in the way, and it is large enough to matter.
bool UsesFlash(const Device& device, const AttentionOp& op, std::initializer_list<Matrix> others) {
  if (SizeOf(op.query.dtype) != 2 || !device.Has(Cores::kTensor)) return false;
  std::string obstacle = ObstacleToFlash(op);
  // The stride matters even for one row: copies that fill a tile with zeros name the rows after it.
  const auto is_aligned = [](const Matrix& operand) {
    return reinterpret_cast<uintptr_t>(operand.data) % 16 == 0 &&
           operand.stride * SizeOf(operand.dtype) % 16 == 0;
  };
  const std::initializer_list<Matrix> own = {op.query, op.key, op.value, op.output};
  if (obstacle.empty()) {
    if (std::ranges::all_of(own, is_aligned) && std::ranges::all_of(others, is_aligned))
      return true;
    obstacle = "its rows are not aligned to 16 bytes";
  }
  constexpr int64_t kNoticeableQueries = 256;
  if (op.query.rows >= kNoticeableQueries) {
    SayOnce(device, "plain attention",
            Format("warning: attention cannot use the tensor cores, and is several times slower, "
                   "because {}",
                   obstacle));
  }
  return false;
}

Fp8Tensor AllocateFp8(Arena& arena, const Matrix& tensor, bool has_rounded, bool has_codes) {
  return {
      .rounded = has_rounded ? arena.Allocate(tensor.dtype, tensor.rows, tensor.cols) : Matrix{},
      .codes = has_codes ? arena.Allocate(DType::kBF16, tensor.rows, tensor.cols / 2) : Matrix{},
      .maxima = arena.Allocate(DType::kF32, 1, Fp8Tensor::kMaxima).Row<float>(0),
      .unit = arena.Allocate(DType::kF32, 1, 1).Row<float>(0)};
}

Fp8Tensors AllocateFp8(Arena& arena, const AttentionOp& op, bool is_backward) {
  return {.query = AllocateFp8(arena, op.query, !is_backward, is_backward),
          .key = AllocateFp8(arena, op.key, !is_backward, is_backward),
          .value = AllocateFp8(arena, op.value, !is_backward, is_backward),
          .d_output = AllocateFp8(arena, op.output, is_backward, is_backward)};
}

int64_t Fp8Bytes(const AttentionOp& op, bool is_backward) {
  Arena arena = Arena::ForPlanning();
  if (MayUseFp8(op)) AllocateFp8(arena, op, is_backward);
  return arena.peak();
}

void RoundInputs(const Device& device, const AttentionOp& op, const Fp8Tensors& tensors) {
  RoundToE4m3(device, op.query, tensors.query);
  RoundToE4m3(device, op.key, tensors.key);
  RoundToE4m3(device, op.value, tensors.value);
}

// dS grows with the square of a sequence's length, so it is kept only up to this size.
constexpr int64_t kMostScoreBytes = int64_t{1} << 30;
// A block owns 64 keys of a KV head. Where that leaves multiprocessors idle, each of its query
// heads gets a block. No GPU is taken to have more of them than this.
constexpr int64_t kKeysPerBlock = 64;
constexpr int kMostMultiprocessors = 128;

// Without memory, and with no columns if the sequences' lengths are unknown.
Matrix ScoresOf(const AttentionOp& op) {
  constexpr int64_t kTile = AttentionScratch::kScoreTileKeys;
  const AttentionSettings& settings = op.settings;
  int64_t keys = std::min(settings.longest, op.key.rows);
  // A window can end just inside a tile at each side.
  if (settings.window > 0) keys = std::min(keys, settings.window + 2 * kTile);
  return Matrix::Dense(nullptr, op.query.dtype, settings.query_heads * op.query.rows,
                       RoundUp(keys, kTile));
}

// For at most `keys`, and with no rows if a KV head has only one query head.
Matrix PartialsOf(const AttentionOp& op, int64_t keys) {
  const int64_t group = op.settings.query_heads / op.settings.kv_heads;
  return Matrix::Dense(nullptr, DType::kF32, group > 1 ? group * std::min(keys, op.key.rows) : 0,
                       op.key.cols + op.value.cols);
}

int64_t MostKeysToSplit(const AttentionOp& op, int multiprocessors) {
  return kKeysPerBlock * std::min(multiprocessors, kMostMultiprocessors) / op.settings.kv_heads;
}

Matrix AllocateDeltas(Arena& arena, const AttentionBackwardOp& op) {
  return arena.Allocate(DType::kF32, op.settings.query_heads, op.query.rows);
}

void RunFlashBackward(const Device& device, const AttentionBackwardOp& op, Arena& arena,
                      const Matrix& deltas) {
  const AttentionOp forward = op.forward();
  const auto allocate = [&](const Matrix& shape) {
    return shape.size() > 0 ? arena.Allocate(shape.dtype, shape.rows, shape.cols) : Matrix{};
  };
  AttentionScratch scratch = {.deltas = deltas};
  if (ScoresOf(forward).bytes() <= kMostScoreBytes) scratch.d_scores = allocate(ScoresOf(forward));
  if (op.key.rows <= MostKeysToSplit(forward, device.multiprocessors))
    scratch.partials = allocate(PartialsOf(forward, op.key.rows));
  RunDeltas(device, op, deltas);
  RunFlashKeyGradients(device, op, scratch);
  RunFlashQueryGradient(device, op, scratch);
}

}  // namespace

int64_t WorkspaceBytes(const AttentionOp& op) { return Fp8Bytes(op, /*is_backward=*/false); }

void Run(const Device& device, const AttentionOp& op, Workspace workspace) {
  CheckSupported(op, "Attention");
  AttentionOp rounded = op;
  if (!UsesFlash(device, op, {})) {
    RunPlainForward(device, op);
  } else {
    if (MayUseFp8(op) && device.Has(Cores::kFp8Tensor)) {
      Arena arena(workspace);
      const Fp8Tensors tensors = AllocateFp8(arena, op, /*is_backward=*/false);
      RoundInputs(device, op, tensors);
      rounded.query = tensors.query.rounded;
      rounded.key = tensors.key.rounded;
      rounded.value = tensors.value.rounded;
    }
    RunFlashForward(device, rounded);
  }
  if (!op.weights.present()) return;
  Run(device, FillOp{.output = op.weights}, {});
  RunPlainWeights(device, rounded);
}

// A batch that is too large for a part of the scratch reserves the most that a smaller one can use.
int64_t WorkspaceBytes(const AttentionBackwardOp& op) {
  const AttentionOp forward = op.forward();
  Arena arena = Arena::ForPlanning();
  AllocateDeltas(arena, op);
  if (!MayUseFlash(forward)) return arena.peak();
  {
    const Arena::Scope scope(arena);
    arena.AllocateBytes(Fp8Bytes(forward, /*is_backward=*/true));
  }
  arena.AllocateBytes(std::min(ScoresOf(forward).bytes(), kMostScoreBytes));
  arena.AllocateBytes(PartialsOf(forward, MostKeysToSplit(forward, kMostMultiprocessors)).bytes());
  return arena.peak();
}

void Run(const Device& device, const AttentionBackwardOp& op, Workspace workspace) {
  const AttentionOp forward = op.forward();
  CheckSupported(forward, "AttentionBackward");
  Arena arena(workspace);
  const Matrix deltas = AllocateDeltas(arena, op);
  if (!UsesFlash(device, forward, {op.d_output, op.d_query, op.d_key, op.d_value})) {
    RunPlainBackward(device, op, deltas);
  } else if (MayUseFp8(forward) && device.Has(Cores::kFp8Tensor)) {
    const Fp8Tensors tensors = AllocateFp8(arena, forward, /*is_backward=*/true);
    RoundInputs(device, forward, tensors);
    RoundToE5m2(device, op.d_output, tensors.d_output);
    AttentionBackwardOp rounded = op;
    rounded.d_output = tensors.d_output.rounded;
    RunDeltas(device, rounded, deltas);
    RunFp8Backward(device, op, tensors, deltas);
  } else {
    RunFlashBackward(device, op, arena, deltas);
  }
}

}  // namespace lapidary::cuda
