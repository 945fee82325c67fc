#pragma once

#include <cstdint>
#include <string_view>

#include "ops/backend.h"
#include "util/error.h"
#include "util/host_matrix.h"

// Each is defined in the file named after its contract. All floating operands are fp64.
namespace lapidary::reference {

void Execute(const FillOp& op);
void Execute(const ConvertOp& op);
void Execute(const CompressOp& op);
void Execute(const DecompressOp& op);
void Execute(const ScaleOp& op);
void Execute(const AddOp& op);
void Execute(const SumOp& op);
void Execute(const SumRowsOp& op);
void Execute(const NormalizeOp& op);
void Execute(const DropoutOp& op);
void Execute(const MatmulOp& op);
void Execute(const GatherOp& op);
void Execute(const GatherBackwardOp& op);
void Execute(const ScatterOp& op);
void Execute(const RmsNormOp& op);
void Execute(const RmsNormBackwardOp& op);
void Execute(const JoinOp& op);
void Execute(const JoinBackwardOp& op);
void Execute(const RopeOp& op);
void Execute(const RopeBackwardOp& op);
void Execute(const GateOp& op);
void Execute(const GateBackwardOp& op);
void Execute(const AttentionOp& exact);
void Execute(const AttentionBackwardOp& exact);
void Execute(const PagedAttentionOp& op);
void Execute(const ConvolutionOp& op);
void Execute(const ConvolutionBackwardOp& op);
void Execute(const DeltaRuleOp& op);
void Execute(const DeltaRuleBackwardOp& op);
void Execute(const CrossEntropyOp& op);
void Execute(const SoftmaxSliceOp& op);
void Execute(const SlicedLossOp& op);
void Execute(const DistillationOp& op);
void Execute(const AdamWOp& op);
void Execute(const SgdOp& op);
void Execute(const MomentumOp& op);
void Execute(const CountUpdateOp& op);

// A copy in fp64 of a matrix that may have a block type.
HostMatrix Decoded(const Matrix& matrix);

// Element `index` of an int32 vector, which must lie in [0, bound).
inline int64_t IndexAt(const Matrix& vector, int64_t index, int64_t bound, std::string_view op,
                       std::string_view operand) {
  const int64_t value = vector.Row<int32_t>(0)[index];
  Require(value >= 0 && value < bound, "{}: {}[{}] is {}, outside [0, {})", op, operand, index,
          value, bound);
  return value;
}

// Calls formula(an element of each matrix) at every position. The matrices have one shape.
template <typename Formula, typename... Others>
void ForEachElement(const Formula& formula, const Matrix& first, const Others&... others) {
  for (int64_t row = 0; row < first.rows; ++row) {
    for (int64_t col = 0; col < first.cols; ++col) {
      formula(first.Row<double>(row)[col], others.template Row<double>(row)[col]...);
    }
  }
}

}  // namespace lapidary::reference
