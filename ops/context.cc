#include "ops/context.h"

#include <algorithm>

#include "compression/convert.h"
#include "ops/trace.h"
#include "util/error.h"

namespace lapidary {
namespace {

template <typename Op>
void CheckAliasing(const Op& op) {
  const auto operands = op.Operands();
  for (const auto& written : operands) {
    if (written.access == Access::kRead) continue;
    for (const auto& other : operands) {
      if (other.member == written.member) continue;
      if (other.member == written.may_be && op.*other.member == op.*written.member) continue;
      Require(!Overlap(op.*written.member, op.*other.member), "{}: {} overlaps {}", Op::kName,
              written.name, other.name);
    }
  }
}

std::span<std::byte> MemoryOf(const Matrix& dense) {
  return {dense.Address(0, 0), static_cast<size_t>(dense.bytes())};
}

// Calls copy(host rows, device rows) on bands that are dense on the device and, where they must be
// converted, small.
template <typename Copy>
void ForEachBand(const Matrix& host, const Matrix& device, const Copy& copy) {
  constexpr int64_t kBandElements = 1 << 20;
  Require(host.rows == device.rows && host.cols == device.cols,
          "cannot copy between [{}, {}] on the host and [{}, {}] on the device", host.rows,
          host.cols, device.rows, device.cols);
  if (device.size() == 0) return;
  const int64_t band = device.dense() ? std::max<int64_t>(1, kBandElements / device.cols) : 1;
  for (int64_t first = 0; first < device.rows; first += band) {
    const int64_t rows = std::min(band, device.rows - first);
    copy(host.Rows(first, rows), device.Rows(first, rows));
  }
}

}  // namespace

Context::Context(Backend& backend, DType dtype, int64_t bytes) : Context(backend, dtype) {
  memory_ = backend.Allocate(bytes);
  arena_ = Arena({memory_.get(), static_cast<size_t>(bytes)});
}

Context::Context(Backend& backend, DType dtype)
    : backend_(backend),
      traits_(backend.Traits()),
      dtype_(Stored(dtype)),
      arena_(Arena::ForPlanning()) {
  if (IsScaledInteger(dtype)) integers_ = dtype;
}

void Context::MultiplyIn(DType dtype) {
  Require(Stored(dtype) == dtype_, "{} is not stored in {}", Name(dtype), Name(dtype_));
  integers_.reset();
  if (IsScaledInteger(dtype)) integers_ = dtype;
  // A device that prefers int16 has no bf16 instruction, and int16 adds next to no error.
  if (dtype == DType::kBF16 && traits_.preferred_dtype == DType::kInt16) integers_ = DType::kInt16;
}

int64_t Context::Plan(Backend& backend, DType dtype, const std::function<void(Context&)>& work) {
  Context context(backend, dtype);
  work(context);
  return context.arena_.peak();
}

Matrix Context::Allocate(DType dtype, int64_t rows, int64_t cols) {
  constexpr int64_t kAwkwardBytes = 2048;
  constexpr int64_t kLongBytes = 32 << 10;
  const int64_t row_bytes = cols * SizeOf(dtype);
  const bool pads =
      traits_.pads_rows && !IsBlock(dtype) && rows > 1 && row_bytes % kAwkwardBytes == 0;
  // A product reads 16 lines of each row at a time. Long rows can afford to keep those apart too.
  const int64_t padding = int64_t{64} * (row_bytes < kLongBytes ? 1 : 17) / SizeOf(dtype);
  return arena_.Allocate(dtype, rows, cols + (pads ? padding : 0)).Cols(0, cols);
}

void Context::Run(const AnyOp& op) {
  const auto* const attention = std::get_if<AttentionBackwardOp>(&op);
  if (attention != nullptr && attention->query.dtype == DType::kFp8) {
    Check(op);
    RunDecoded(*attention);
  } else if (integers_ && std::holds_alternative<MatmulOp>(op)) {
    MatmulOp product = std::get<MatmulOp>(op);
    product.integers = integers_;
    Execute(product);
  } else {
    Execute(op);
  }
}

void Context::RunTogether(std::span<const AnyOp> ops) {
  if (ops.empty()) return;
  for (const AnyOp& op : ops) {
    Require(op.index() == ops[0].index(), "ops that run together must be of one kind");
    Check(op);
  }
  const Arena::Scope scope(arena_);
  const std::span<std::byte> workspace = arena_.AllocateBytes(backend_.WorkspaceBytesTogether(ops));
  if (!planning()) backend_.ExecuteTogether(ops, workspace);
}

void Context::RunDecoded(AttentionBackwardOp op) {
  const Arena::Scope scope(arena_);
  for (Matrix* operand : {&op.query, &op.key, &op.value}) {
    const Matrix decoded = Allocate(op.output.dtype, operand->rows, operand->cols);
    Execute(DecompressOp{.input = *operand, .output = decoded});
    *operand = decoded;
  }
  Execute(op);
}

void Context::Check(const AnyOp& op) const {
  if (!planning()) Trace(op);
  std::visit(
      [](const auto& typed) {
        typed.Check();
        CheckAliasing(typed);
      },
      op);
}

void Context::Execute(const AnyOp& op) {
  Check(op);
  const Arena::Scope scope(arena_);
  const std::span<std::byte> workspace = arena_.AllocateBytes(backend_.WorkspaceBytes(op));
  if (!planning()) backend_.Execute(op, workspace);
}

void Context::Upload(const Matrix& host, const Matrix& device) {
  if (planning()) return;
  ForEachBand(host, device, [&](const Matrix& from, const Matrix& to) {
    if (from.dtype == to.dtype && from.dense()) {
      backend_.Upload(MemoryOf(from), to.data);
      return;
    }
    const HostMatrix staged(to.dtype, to.rows, to.cols);
    ConvertOnHost(from, staged.view());
    backend_.Upload(staged.bytes(), to.data);
  });
}

void Context::Download(const Matrix& device, const Matrix& host) {
  if (planning()) return;
  ForEachBand(host, device, [&](const Matrix& to, const Matrix& from) {
    if (from.dtype == to.dtype && to.dense()) {
      backend_.Download(from.data, MemoryOf(to));
      return;
    }
    const HostMatrix staged(from.dtype, from.rows, from.cols);
    backend_.Download(from.data, staged.bytes());
    ConvertOnHost(staged.view(), to);
  });
}

void Context::PoisonAllocations() {
  if (planning()) return;
  arena_.OnAllocate([&backend = backend_](std::span<std::byte> piece) {
    // All ones is a NaN in every floating type, and -1 as an index.
    if (!piece.empty()) backend.Upload(std::vector(piece.size(), std::byte{0xFF}), piece.data());
  });
}

}  // namespace lapidary
