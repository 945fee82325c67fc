#include "train/step/shape_check.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>
#include <vector>

#include "ops/forwarding_backend.h"
#include "ops/reference/backend.h"
#include "ops/trace.h"
#include "util/format.h"
#include "util/job.h"
#include "util/random.h"

namespace lapidary {
namespace {

constexpr int64_t kLossRows = 4;
constexpr int64_t kLongRow = 256;  // The small test models have rows up to this length.

// The op with only the alignment left of each address, which is all that can matter of it.
template <typename Op>
std::string KeyOf(Op op) {
  for (const auto& operand : op.Operands()) {
    Matrix& matrix = op.*operand.member;
    if (!matrix.present()) continue;
    const uintptr_t offset = reinterpret_cast<uintptr_t>(matrix.data) % Arena::kAlignment;
    matrix.data = std::bit_cast<void*>(Arena::kAlignment + offset);
  }
  return TraceLine(op);
}

// A plan asks for the workspace of each op that it would run.
class PlannedOps : public ForwardingBackend {
 public:
  using ForwardingBackend::ForwardingBackend;

  int64_t WorkspaceBytes(const AnyOp& op) const override {
    if (const auto* product = std::get_if<MatmulOp>(&op)) {
      MatmulOp decoded = *product;
      decoded.integers.reset();        // They would not give exact sums.
      if (IsBlock(decoded.b.dtype)) {  // Blocks are multiplied once decoded into the workspace.
        decoded.b.dtype = decoded.a.dtype;
        decoded.b.data = std::bit_cast<void*>(Arena::kAlignment);
      }
      if (decoded.c.size() > 0) products.emplace(KeyOf(decoded), decoded);
    } else if (const auto* loss = std::get_if<CrossEntropyOp>(&op)) {
      losses.emplace(std::pair(loss->logits.cols, loss->d_logits.present()), *loss);
    } else if (const auto* slice = std::get_if<SoftmaxSliceOp>(&op)) {
      slices.emplace(slice->logits.cols, *slice);
    } else if (const auto* lesson = std::get_if<DistillationOp>(&op)) {
      distillations.emplace(lesson->d_logits.present(), *lesson);
    }
    return ForwardingBackend::WorkspaceBytes(op);
  }

  mutable std::map<std::string, MatmulOp> products;
  mutable std::map<std::pair<int64_t, bool>, CrossEntropyOp> losses;
  mutable std::map<int64_t, SoftmaxSliceOp> slices;
  mutable std::map<bool, DistillationOp> distillations;
};

// New memory for a planned operand, with its shape, stride and alignment.
Matrix PlaceLike(Context& context, Matrix planned) {
  if (!planned.present()) return planned;
  const auto offset =
      static_cast<int64_t>(reinterpret_cast<uintptr_t>(planned.data) % Arena::kAlignment);
  const int64_t elements = (planned.rows - 1) * planned.stride + planned.cols;
  planned.data =
      context.arena().AllocateBytes(offset + BytesOf(planned.dtype, elements)).data() + offset;
  return planned;
}

// A matrix of -1, 0 and 1, whose sums of products are exact in fp32. Each row is one of a few, so
// that the host need not make or send much.
class SmallIntegers {
 public:
  SmallIntegers(const Matrix& shape, const Random& random)
      : cols_(shape.cols), table_(kKinds * shape.cols), kinds_(shape.rows) {
    for (size_t at = 0; at < table_.size(); ++at)
      table_[at] = static_cast<float>(random.Below(3, at) - 1);
    for (size_t row = 0; row < kinds_.size(); ++row)
      kinds_[row] = static_cast<int32_t>(random.Below(kKinds, table_.size() + row));
  }

  void Fill(Context& context, const Matrix& matrix) const {
    const Arena::Scope scope(context.arena());
    const Matrix table = context.Allocate(matrix.dtype, kKinds, cols_);
    context.Upload(ViewAs(table_, kKinds, cols_), table);
    context.Run(GatherOp{.table = table, .indices = context.Upload(kinds_), .output = matrix});
  }

  // The elements of `part`, a row or a column of the `whole` that was filled.
  std::vector<float> Of(const Matrix& part, const Matrix& whole) const {
    const int64_t offset = (part.Address(0, 0) - whole.Address(0, 0)) / SizeOf(whole.dtype);
    std::vector<float> values;
    values.reserve(part.size());
    for (int64_t row = 0; row < part.rows; ++row) {
      const auto first =
          table_.begin() + kinds_[offset / whole.stride + row] * cols_ + offset % whole.stride;
      values.insert(values.end(), first, first + part.cols);
    }
    return values;
  }

 private:
  static constexpr int64_t kKinds = 7;

  int64_t cols_;
  std::vector<float> table_;
  std::vector<int32_t> kinds_;
};

// Both ends, where mistakes are, and a few between.
std::vector<int64_t> SampleOf(int64_t size, int64_t between, const Random& random) {
  std::vector<int64_t> sample = {0, size - 1};
  for (int64_t draw = 0; draw < between; ++draw) sample.push_back(random.Below(size, draw));
  return sample;
}

// Whether the device's c agrees with the host's sums in some of each item's elements.
bool SampleAgrees(Context& context, const MatmulOp& op, const SmallIntegers& a,
                  const SmallIntegers& b, double addend) {
  const double rounding = SizeOf(op.c.dtype) == 2 ? 0x1p-7 : 1e-6;
  for (const int64_t index : SampleOf(op.batch, 0, Random(0))) {
    const MatmulOp item = op.Item(index);
    std::map<int64_t, std::vector<float>> columns;
    for (const int64_t col : SampleOf(item.c.cols, 8, Random(1)))
      columns[col] = b.Of(op.transpose_b ? item.b.Rows(col, 1) : item.b.Cols(col, 1), op.b);
    for (const int64_t row : SampleOf(item.c.rows, 4, Random(2))) {
      const std::vector<float> line =
          a.Of(op.transpose_a ? item.a.Cols(row, 1) : item.a.Rows(row, 1), op.a);
      const std::vector<double> actual = context.Download<double>(item.c.Rows(row, 1));
      for (const auto& [col, column] : columns) {
        const double term =
            op.scale * std::inner_product(line.begin(), line.end(), column.begin(), 0.0);
        // The last few terms may be added to a rounded sum, which they cancel.
        const double magnitude = std::abs(term) + addend + 8 * std::abs(op.scale);
        if (!(std::abs(actual[col] - (term + addend)) <= rounding * magnitude)) return false;
      }
    }
  }
  return true;
}

bool MultipliesRightly(Backend& device, const MatmulOp& planned) {
  constexpr double kBefore = 1;
  constexpr double kBias = 2;
  const SmallIntegers a(planned.a, Random(3));
  const SmallIntegers b(planned.b, Random(4));
  MatmulOp op = planned;
  const auto multiply = [&](Context& context) {
    for (const auto& operand : op.Operands())
      op.*operand.member = PlaceLike(context, planned.*operand.member);
    a.Fill(context, op.a);
    b.Fill(context, op.b);
    if (op.bias.present()) context.Run(FillOp{.output = op.bias, .value = kBias});
    context.Run(FillOp{.output = op.c, .value = op.accumulate ? kBefore : NAN});
    context.Run(op);
  };
  const int64_t bytes = Context::Plan(device, op.a.dtype, multiply);
  // Only a decoded table of blocks can be larger than it is in the plan.
  if (bytes > device.AvailableMemory()) return true;
  Context context(device, op.a.dtype, bytes);
  multiply(context);
  return SampleAgrees(context, op, a, b,
                      (op.accumulate ? kBefore : 0) + (op.bias.present() ? kBias : 0));
}

// An operand of a loss, for a few rows of logits. Its seeded values are exact in every type.
Matrix FewRowsOf(Context& context, Matrix planned, const Matrix& logits, const Random& random) {
  (planned.rows == logits.rows ? planned.rows : planned.cols) = kLossRows;
  if (context.dtype() == DType::kF64 && IsFloat(planned.dtype)) planned.dtype = DType::kF64;
  const Matrix matrix = PlaceLike(context, planned);
  const auto upload = [&]<typename T>(int64_t count, T least, T step) {
    std::vector<T> values(matrix.size());
    for (size_t at = 0; at < values.size(); ++at)
      values[at] = least + step * static_cast<T>(random.Below(count, at));
    context.Upload(ViewAs(values, matrix.rows, matrix.cols), matrix);
  };
  if (IsFloat(matrix.dtype)) {
    upload(64, 0x1p-4F, 0x1p-4F);
  } else {
    upload(logits.cols, int32_t{0}, int32_t{1});
  }
  return matrix;
}

// Returns all that the loss wrote.
template <typename Op>
std::vector<double> RunLoss(Backend& backend, DType dtype, const Op& planned) {
  std::vector<double> results;
  const auto run = [&](Context& context) {
    Op op = planned;
    std::map<void*, Matrix> placed;  // The gradient may be where the logits are.
    for (const auto& operand : op.Operands()) {
      Matrix& matrix = op.*operand.member;
      if (!matrix.present()) continue;
      Matrix& own = placed[matrix.data];
      if (!own.present())
        own = FewRowsOf(context, matrix, planned.logits, Random(0).Fork(operand.name));
      matrix = own;
    }
    context.Run(op);
    for (const auto& operand : op.Operands()) {
      if (context.planning() || operand.access == Access::kRead) continue;
      const std::vector<double> values = context.Download<double>(op.*operand.member);
      results.insert(results.end(), values.begin(), values.end());
    }
  };
  Context context(backend, dtype, Context::Plan(backend, dtype, run));
  run(context);
  return results;
}

// Element by element, since the targets' would hide all the others in a norm. One that is smaller
// than `least` may be as far out as one of that size.
template <typename Op>
bool LossAgrees(Backend& device, const Op& planned, double least = 0) {
  if (planned.logits.cols <= kLongRow || planned.logits.rows < kLossRows) return true;
  const double rounding = SizeOf(planned.logits.dtype) == 2 ? 0x1p-7 : 1e-3;
  return std::ranges::equal(
      RunLoss(device, planned.logits.dtype, planned),
      RunLoss(*MakeReferenceBackend(), DType::kF64, planned), [&](double actual, double expected) {
        return std::abs(actual - expected) <= rounding * std::max(std::abs(expected), least);
      });
}

// A gradient here is a difference of probabilities, which may cancel. The weight and the
// temperature choose no kernel, so it takes ones that hide neither term.
bool DistillationAgrees(Backend& device, DistillationOp planned) {
  planned.teacher_weight = 0.5;
  planned.temperature = 2;
  return LossAgrees(device, planned, 0.1 / static_cast<double>(planned.teacher_logits.cols));
}

}  // namespace

std::optional<std::string> FindWrongRealShape(Backend& device, const StepShape& shape) {
  PlannedOps planned(device);
  Context::Plan(planned, shape.dtype, [&](Context& context) { Learner(context, shape).DryRun(); });
  for (const auto& [key, product] : planned.products) {
    ThrowIfStopped();
    if (MultipliesRightly(device, product)) continue;
    const MatmulOp item = product.Item(0);
    return Format("a matrix product of {} x {} x {}", item.c.rows, item.c.cols, item.depth());
  }
  for (const auto& [key, loss] : planned.losses) {
    if (!LossAgrees(device, loss)) return Format("the loss over {} tokens", loss.logits.cols);
  }
  for (const auto& [entries, slice] : planned.slices) {
    if (!LossAgrees(device, slice)) return Format("the loss over a slice of {} tokens", entries);
  }
  for (const auto& [has_gradient, loss] : planned.distillations) {
    if (!DistillationAgrees(device, loss))
      return Format("distillation over {} tokens", loss.logits.cols);
  }
  return std::nullopt;
}

}  // namespace lapidary
