#include "ops/cpu/backend.h"

#include <algorithm>
#include <atomic>
#include <type_traits>

#include "ops/cpu/ops.h"
#include "ops/host_backend.h"
#include "util/error.h"
#include "util/stopwatch.h"

namespace lapidary {
namespace cpu {
namespace {

void CheckSupported(std::string_view what, DType dtype) {
  Require(dtype != DType::kF16 && dtype != DType::kF64,
          "{}: the CPU back end does not support {}; use fp32 or bf16", what, Name(dtype));
}

// The contracts tie every type to the first operand's, except that fp16 may mix with fp32 and that
// scalars are always fp64. Two ops may have such a scalar first. Blocks decode to any type.
template <typename Op>
void CheckTypes(const Op& op) {
  constexpr bool kTakesScalar = std::is_same_v<Op, FillOp> || std::is_same_v<Op, CountUpdateOp>;
  const auto operands = op.Operands();
  if (!kTakesScalar) CheckSupported(Op::kName, (op.*operands[0].member).dtype);
  const bool decodes = IsBlock((op.*operands[0].member).dtype);
  for (const auto& operand : operands) {
    const Matrix& matrix = op.*operand.member;
    if (matrix.present() && (decodes || matrix.dtype != DType::kF64))
      CheckSupported(Op::kName, matrix.dtype);
  }
}

class CpuBackend final : public HostBackend {
 public:
  explicit CpuBackend(const Device& device) : device_(device) {}

  DeviceTraits Traits() const override {
    const int threads = device_.threads();
    return {.description = Format("CPU, {}, {} thread{}", device_.kernels.target, threads,
                                  threads == 1 ? "" : "s"),
            .preferred_dtype = device_.kernels.preferred_dtype,
            .has_int16 = true,
            .has_int8 = device_.kernels.int8_products.element == DType::kInt8,
            // More rows read the head less often, and those of bf16 logits take half the memory.
            .head_chunk_rows = device_.kernels.preferred_dtype == DType::kBF16 ? 512 : 384,
            .head_slice_entries = 2048,
            .micro_batch_tokens = 2048,
            .pads_rows = true};
  }

  double MeasurePeakFlops(DType dtype) override {
    constexpr int kTrials = 20;
    constexpr int64_t kRepeats = 1 << 21;  // A few milliseconds.
    CheckSupported("measuring the peak", dtype);
    double best = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      std::atomic<double> operations_each = 0;
      const Stopwatch stopwatch;
      device_.ForEachTask(device_.threads(), [&](int64_t /*task*/, int /*worker*/) {
        operations_each = device_.products(dtype).exercise(kRepeats);
      });
      best = std::max(best, operations_each * device_.threads() / stopwatch.Seconds());
    }
    return best;
  }

  int64_t WorkspaceBytes(const AnyOp& op) const override {
    return std::visit([&](const auto& typed) { return cpu::WorkspaceBytes(device_, typed); }, op);
  }

  void Execute(const AnyOp& op, std::span<std::byte> workspace) override {
    std::visit(
        [&](const auto& typed) {
          CheckTypes(typed);
          Run(device_, typed, workspace);
        },
        op);
  }

 private:
  Device device_;
};

}  // namespace

std::unique_ptr<Backend> MakeBackend(const Device& device) {
  return std::make_unique<CpuBackend>(device);
}

}  // namespace cpu

std::vector<std::string> CpuTargets() {
  std::vector<std::string> targets;
  for (const cpu::Kernels& kernels : cpu::SupportedKernels()) targets.emplace_back(kernels.target);
  return targets;
}

std::unique_ptr<Backend> MakeCpuBackend(ThreadPool& pool, std::string_view target) {
  std::string choices;
  for (const cpu::Kernels& kernels : cpu::SupportedKernels()) {
    if (target.empty() || target == kernels.target) {
      return cpu::MakeBackend({.pool = &pool, .kernels = kernels});
    }
    choices += Format(" {}", kernels.target);
  }
  Fail("the CPU target {} is none of those that run here, where AVX3 means AVX-512:{}", target,
       choices);
}

}  // namespace lapidary
