#include <algorithm>
#include <string>

#include "ops/cuda/blas.h"
#include "ops/cuda/matmul_fallback.h"
#include "ops/cuda/ops.h"
#include "util/arena.h"
#include "util/format.h"
#include "util/integer.h"

namespace lapidary::cuda {
namespace {

// cuBLASLt's fast kernels need each operand's rows to start on 16 bytes, and to be a multiple of
// that long. This many elements are that in every type.
constexpr int64_t kRowUnit = 8;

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

bool IsRagged(int64_t size) { return size > kRowUnit && size % kRowUnit != 0; }

// Whether the depth runs along the rows of a or b, and spoils their length.
bool HasRaggedDepth(const MatmulOp& op) {
  return (!op.transpose_a || op.transpose_b) && IsRagged(op.depth()) && !op.bias.present();
}

// The two parts of a ragged depth are added in the wide type, so that c is rounded once.
int64_t SumBytes(const MatmulOp& op) {
  const DType wide = Wide(op.c.dtype);
  return HasRaggedDepth(op) && op.c.dtype != wide ? BytesOf(wide, op.c.size()) : 0;
}

// Below so many multiply-adds for each multiprocessor, the launch is most of the cost.
bool IsLarge(const Device& device, const MatmulOp& op) {
  constexpr int64_t kNoticeable = 1 << 20;
  return op.c.size() * op.depth() >= kNoticeable * device.multiprocessors;
}

template <typename Bytes>
bool AllAre16(const MatmulOp& op, const Bytes& bytes_of) {
  return (bytes_of(op.a) | bytes_of(op.b) | bytes_of(op.c)) % 16 == 0;
}

bool RowsStartAligned(const MatmulOp& op) {
  return AllAre16(op, [](const Matrix& matrix) {
    return reinterpret_cast<uintptr_t>(matrix.data) | BytesOf(matrix.dtype, matrix.stride);
  });
}

std::string Describe(const MatmulOp& op) {
  const auto describe = [](const Matrix& matrix, bool transposed) {
    return Format("{}[{}, {}]{} (stride {})", Name(matrix.dtype), matrix.rows, matrix.cols,
                  transposed ? "^T" : "", matrix.stride);
  };
  return Format("{} x {} -> {}", describe(op.a, op.transpose_a), describe(op.b, op.transpose_b),
                describe(op.c, false));
}

// cuBLASLt has refused dimensions of 1, and such products are bound by memory anyway.
bool SuitsLibrary(const Device& device, const MatmulOp& item) {
  return device.blas != nullptr && std::min({item.c.rows, item.c.cols, item.depth()}) > 1;
}

// fp32 and fp64 do not use the tensor cores, and a thin product is bound by memory.
void WarnIfMisaligned(const Device& device, const MatmulOp& op) {
  const auto row_bytes = [](const Matrix& matrix) { return BytesOf(matrix.dtype, matrix.cols); };
  if (SizeOf(op.a.dtype) != 2 || !IsLarge(device, op) ||
      std::min({op.c.rows, op.c.cols, op.depth()}) < kRowUnit ||
      (RowsStartAligned(op) && AllAre16(op, row_bytes))) {
    return;
  }
  SayOnce(device, "misaligned product",
          Format("warning: the product {} is several times slower than it would be if the model's "
                 "sizes and the LoRA rank were multiples of {}",
                 Describe(op), kRowUnit));
}

void MultiplyWhole(const Device& device, const MatmulOp& op, Workspace workspace) {
  if (!SuitsLibrary(device, op)) {
    MultiplyPlainly(device, op);
    return;
  }
  WarnIfMisaligned(device, op);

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

  if (op.a.dtype == DType::kBF16 && !device.Has(Cores::kTensor)) {
    SayOnce(device, "slow product",
            "warning: this GPU has no tensor cores for bf16, so fp32 is much faster on it");
  } else if (IsLarge(device, op)) {
    SayOnce(device, "slow product",
            Format("warning: cuBLASLt has no sound algorithm for {}, so such products use a much "
                   "slower kernel",
                   Describe(op)));
  }
  MultiplyPlainly(device, rest);
}

// The parts of a product that have some of c's columns, of its rows, or of the depth.
MatmulOp WithCols(MatmulOp op, int64_t first, int64_t count) {
  if (!BroadcastsBias(op)) op.bias = op.bias.Cols(first, count);
  op.b = op.transpose_b ? op.b.Rows(first, count) : op.b.Cols(first, count);
  op.c = op.c.Cols(first, count);
  return op;
}
MatmulOp WithRows(MatmulOp op, int64_t first, int64_t count) {
  op.a = op.transpose_a ? op.a.Cols(first, count) : op.a.Rows(first, count);
  op.c = op.c.Rows(first, count);
  return op;
}
MatmulOp WithDepth(MatmulOp op, int64_t first, int64_t count) {
  op.a = op.transpose_a ? op.a.Rows(first, count) : op.a.Cols(first, count);
  op.b = op.transpose_b ? op.b.Cols(first, count) : op.b.Rows(first, count);
  op.accumulate = op.accumulate || first > 0;
  return op;
}

// Where only the length of its rows would keep a large product from the fast kernels, as with a
// vocabulary of 262,145, the ragged end becomes a small product of its own.
void Multiply(const Device& device, const MatmulOp& op, Workspace workspace) {
  const auto in_two = [&](auto part, int64_t size) {
    const int64_t whole = size - size % kRowUnit;
    Multiply(device, part(op, 0, whole), workspace);
    Multiply(device, part(op, whole, size - whole), workspace);
  };
  const bool may_split = SuitsLibrary(device, op) && IsLarge(device, op) && RowsStartAligned(op);
  if (may_split && IsRagged(op.c.cols)) {
    in_two(WithCols, op.c.cols);
  } else if (may_split && op.transpose_a && IsRagged(op.c.rows)) {
    in_two(WithRows, op.c.rows);
  } else if (may_split && SumBytes(op) > 0) {
    MatmulOp wide = op;
    wide.c = Matrix::Dense(workspace.data(), Wide(op.c.dtype), op.c.rows, op.c.cols);
    if (op.accumulate) Run(device, ConvertOp{.input = op.c, .output = wide.c}, {});
    Multiply(device, wide, {});
    Run(device, ConvertOp{.input = wide.c, .output = op.c}, {});
  } else if (may_split && HasRaggedDepth(op)) {
    in_two(WithDepth, op.depth());
  } else {
    MultiplyWhole(device, op, workspace);
  }
}

void MultiplyBatch(const Device& device, const MatmulOp& op, Workspace workspace) {
  const MatmulOp first = op.Item(0);
  if (SuitsLibrary(device, first) && !op.bias.present() && !IsBlock(op.b.dtype) &&
      device.blas->Multiply(op)) {
    WarnIfMisaligned(device, first);
    return;
  }
  for (int64_t index = 0; index < op.batch; ++index) Run(device, op.Item(index), workspace);
}

}  // namespace

int64_t WorkspaceBytes(const MatmulOp& op) {
  const MatmulOp item = op.Item(0);
  return PanelBytes(item) + std::max(BiasBytes(item), SumBytes(item));
}

void Run(const Device& device, const MatmulOp& op, Workspace workspace) {
  if (op.batch > 1) {
    MultiplyBatch(device, op, workspace);
    return;
  }
  if (!IsBlock(op.b.dtype)) {
    Multiply(device, op, workspace);
    return;
  }
  for (int64_t first = 0; first < op.c.cols; first += PanelCols(op)) {
    MatmulOp panel = WithCols(op, first, std::min(PanelCols(op), op.c.cols - first));
    const Matrix blocks = panel.b;
    panel.b = Matrix::Dense(workspace.data(), op.a.dtype, blocks.rows, blocks.cols);
    Run(device, DecompressOp{.input = blocks, .output = panel.b}, {});
    Multiply(device, panel, workspace.subspan(PanelBytes(op)));
  }
}

}  // namespace lapidary::cuda
