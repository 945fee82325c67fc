#include "ops/reference/backend.h"

#include <variant>

#include "ops/host_backend.h"
#include "ops/reference/ops.h"
#include "util/error.h"

namespace lapidary {
namespace {

template <typename Op>
void RequireDoubles(const Op& op) {
  for (const auto& operand : op.Operands()) {
    const Matrix& matrix = op.*operand.member;
    Require(!matrix.present() || matrix.dtype == DType::kF64 || !IsFloat(matrix.dtype),
            "{}: {} is {}, but the reference back end computes in fp64 only", Op::kName,
            operand.name, Name(matrix.dtype));
  }
}

class ReferenceBackend final : public HostBackend {
 public:
  DeviceTraits Traits() const override {
    return {.description = "fp64 reference",
            .preferred_dtype = DType::kF64,
            .head_chunk_rows = 64,
            .head_slice_entries = 16,
            .micro_batch_tokens = 1024};
  }

  double MeasurePeakFlops(DType /*dtype*/) override {
    Fail("the reference back end is for checking and has no peak speed: use the CPU back end");
  }

  int64_t WorkspaceBytes(const AnyOp& /*op*/) const override { return 0; }

  void Execute(const AnyOp& op, std::span<std::byte> /*workspace*/) override {
    std::visit(
        [](const auto& typed) {
          RequireDoubles(typed);
          reference::Execute(typed);
        },
        op);
  }
};

}  // namespace

std::unique_ptr<Backend> MakeReferenceBackend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace lapidary
