#include "tests/support/op_runner.h"

#include <algorithm>
#include <cstring>

#include "compression/convert.h"
#include "ops/context.h"
#include "ops/reference/backend.h"
#include "util/error.h"
#include "util/integer.h"

namespace lapidary::testing {
namespace {

constexpr int64_t kDenseMargin = Arena::kAlignment / 2;

int64_t SliceMargin(const Matrix& operand) { return IsBlock(operand.dtype) ? kBlockElements : 16; }

// Repeated, this is a signalling NaN in bf16 and fp32, which even adding zero changes; a NaN in
// fp16; and huge in fp64 or as an index. So a stray read shows as well as a stray write.
HostMatrix Guards(DType dtype, int64_t rows, int64_t cols) {
  constexpr uint16_t kGuard = 0x7F81;
  HostMatrix guards(dtype, rows, cols);
  const std::span<std::byte> bytes = guards.bytes();
  for (size_t at = 0; at < bytes.size(); at += 2) std::memcpy(&bytes[at], &kGuard, 2);
  return guards;
}

// A frame is an operand with guards around it.
HostMatrix FrameFor(const Matrix& operand, Layout layout) {
  const int64_t margin = SliceMargin(operand);
  const int64_t aligned_cols = RoundUp(operand.cols, margin) + 2 * margin;
  switch (layout) {
    case Layout::kDense:
      return Guards(operand.dtype, 1, operand.size() + 2 * kDenseMargin);
    case Layout::kAligned:
      return Guards(operand.dtype, operand.rows + 2, aligned_cols);
    case Layout::kUnaligned:
      return Guards(operand.dtype, operand.rows + 2,
                    IsBlock(operand.dtype) ? aligned_cols : (operand.cols + 4) | 1);
    case Layout::kFarApart:
      Require(operand.rows <= kFarRows, "{} rows cannot lie far apart", operand.rows);
      return Guards(operand.dtype, operand.rows, aligned_cols);
  }
  Fail("unknown layout");
}

Matrix Inside(const Matrix& frame, const Matrix& operand, Layout layout) {
  if (layout == Layout::kDense) {
    return Matrix::Dense(frame.Address(0, kDenseMargin), frame.dtype, operand.rows, operand.cols);
  }
  return frame.Rows(layout == Layout::kFarApart ? 0 : 1, operand.rows)
      .Cols(layout == Layout::kUnaligned && !IsBlock(operand.dtype) ? 2 : SliceMargin(operand),
            operand.cols);
}

// One host matrix on its way to the device and back.
struct Placement {
  Matrix host;
  std::vector<OperandRef> uses;  // Two where an op works in place.
  HostMatrix before;
  HostMatrix after;
  Matrix device;

  bool AnyUseIsNot(Access access) const {
    return std::ranges::any_of(uses, [&](const OperandRef& use) { return use.access != access; });
  }
};

std::vector<Placement> Prepare(AnyOp& op, Layout layout) {
  std::vector<Placement> placements;
  for (const OperandRef& operand : OperandsOf(op)) {
    const auto same = std::ranges::find(placements, *operand.matrix, &Placement::host);
    if (same != placements.end()) {
      same->uses.push_back(operand);
      continue;
    }
    const HostMatrix frame = FrameFor(*operand.matrix, layout);
    placements.push_back(
        {.host = *operand.matrix, .uses = {operand}, .before = frame, .after = frame});
  }
  for (const Placement& placement : placements) {
    const Matrix inside = Inside(placement.before.view(), placement.host, layout);
    if (placement.AnyUseIsNot(Access::kWrite)) {
      ConvertOnHost(placement.host, inside);
      continue;
    }
    for (int64_t row = 0; row < inside.rows; ++row) {
      std::memset(inside.Address(row, 0), 0xFF, BytesOf(inside.dtype, inside.cols));
    }
  }
  return placements;
}

void AllocateFrames(Context& context, std::vector<Placement>& placements) {
  for (Placement& placement : placements) {
    placement.device = context.AllocateLike(placement.before.view());
  }
}

// Side by side, as columns of one vast matrix.
void AllocateFramesFarApart(Context& context, std::vector<Placement>& placements) {
  const int64_t bytes = FarApartBytes(context.dtype());
  std::byte* next = context.arena().AllocateBytes(bytes).data();
  for (Placement& placement : placements) {
    placement.device = placement.before.view();
    placement.device.data = next;
    placement.device.stride =
        bytes / kFarRows / BytesOf(placement.device.dtype, kBlockElements) * kBlockElements;
    next += RoundUp(BytesOf(placement.device.dtype, placement.device.cols), Arena::kAlignment);
  }
}

// The addresses just past the workspace that the next Run will take, with guards in them.
Matrix GuardWorkspace(Context& context, int64_t workspace_bytes, const Matrix& guards) {
  const Arena::Scope scope(context.arena());
  const int64_t bytes = RoundUp(workspace_bytes, SizeOf(guards.dtype));
  Matrix device = guards;
  device.data = context.arena().AllocateBytes(bytes + guards.bytes()).data() + bytes;
  context.Upload(guards, device);
  return device;
}

bool SameBytes(const HostMatrix& first, const HostMatrix& second) {
  return std::memcmp(first.bytes().data(), second.bytes().data(), first.bytes().size()) == 0;
}

Results Collect(std::string_view op, const std::vector<Placement>& placements, Layout layout) {
  Results results;
  for (const Placement& placement : placements) {
    const Matrix after = Inside(placement.after.view(), placement.host, layout);
    for (const OperandRef& use : placement.uses) {
      if (use.access != Access::kRead) results[use.name] = ValuesOf(after);
    }
    const bool written = placement.AnyUseIsNot(Access::kRead);
    if (written) ConvertOnHost(after, Inside(placement.before.view(), placement.host, layout));
    Require(SameBytes(placement.before, placement.after), "{} wrote {} {}", op,
            written ? "outside" : "in or around its input", placement.uses[0].name);
  }
  return results;
}

}  // namespace

std::string_view NameOf(const AnyOp& op) {
  return std::visit([]<typename Op>(const Op& /*typed*/) { return Op::kName; }, op);
}

std::vector<OperandRef> OperandsOf(AnyOp& op) {
  std::vector<OperandRef> operands;
  std::visit(
      [&](auto& typed) {
        for (const auto& operand : typed.Operands()) {
          operands.push_back({operand.name, &(typed.*operand.member), operand.access});
        }
      },
      op);
  std::erase_if(operands, [](const OperandRef& operand) { return !operand.matrix->present(); });
  return operands;
}

std::string Describe(AnyOp op) {
  std::string text(NameOf(op));
  for (const auto& [name, matrix, access] : OperandsOf(op)) {
    text += Format(" {}={}[{}, {}]", name, Name(matrix->dtype), matrix->rows, matrix->cols);
  }
  return text;
}

Results RunOp(Backend& backend, AnyOp op, Layout layout) {
  std::vector<Placement> placements = Prepare(op, layout);
  const HostMatrix guards = Guards(DType::kI32, 1, 1024);
  const HostMatrix guards_after(DType::kI32, 1, guards.view().cols);
  const DType dtype = placements[0].host.dtype;
  // Decoded inputs lie before the workspace, and a plan also counts the padding after it.
  const int64_t asked = backend.WorkspaceBytes(op);
  const int64_t workspace_bytes =
      Context::Plan(backend, dtype, [&](Context& context) { context.Run(op); }) -
      (RoundUp(asked, Arena::kAlignment) - asked);
  const auto work = [&](Context& context) {
    (layout == Layout::kFarApart ? AllocateFramesFarApart : AllocateFrames)(context, placements);
    for (const Placement& placement : placements) {
      context.Upload(placement.before.view(), placement.device);
      for (const OperandRef& use : placement.uses) {
        *use.matrix = Inside(placement.device, placement.host, layout);
      }
    }
    const Matrix device_guards = GuardWorkspace(context, workspace_bytes, guards.view());
    context.PoisonAllocations();
    context.Run(op);
    context.Download(device_guards, guards_after.view());
    for (const Placement& placement : placements) {
      context.Download(placement.device, placement.after.view());
    }
  };
  Context context(backend, dtype, Context::Plan(backend, dtype, work));
  work(context);
  Require(SameBytes(guards, guards_after), "{} wrote past its workspace", NameOf(op));
  return Collect(NameOf(op), placements, layout);
}

Results RunReference(AnyOp op) {
  std::map<const void*, HostMatrix> widened;
  for (const auto& [name, matrix, access] : OperandsOf(op)) {
    if (!IsFloat(matrix->dtype)) continue;
    const Matrix wide = widened.try_emplace(matrix->data, DType::kF64, matrix->rows, matrix->cols)
                            .first->second.view();
    ConvertOnHost(*matrix, wide);
    *matrix = wide;
  }
  return RunOp(*MakeReferenceBackend(), op);
}

std::vector<double> ValuesOf(const Matrix& host) {
  std::vector<double> values(host.size());
  ConvertOnHost(host, ViewAs(values, host.rows, host.cols));
  return values;
}

}  // namespace lapidary::testing
