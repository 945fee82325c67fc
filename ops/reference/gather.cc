#include <utility>

#include "compression/convert.h"
#include "ops/reference/ops.h"

namespace lapidary::reference {
namespace {

// The sum needs no order, but the fast back ends rely on it. Strictly rising pairs cannot repeat a
// t, so `order` is then a permutation too.
void CheckOrder(const GatherBackwardOp& op) {
  std::pair<int64_t, int64_t> previous = {-1, -1};
  for (int64_t rank = 0; rank < op.order.cols; ++rank) {
    const int64_t t = IndexAt(op.order, rank, op.order.cols, GatherBackwardOp::kName, "order");
    const std::pair current = {
        IndexAt(op.indices, t, op.d_table.rows, GatherBackwardOp::kName, "indices"), t};
    Require(previous < current, "{}: order is not sorted by (indices[t], t) at element {}",
            GatherBackwardOp::kName, rank);
    previous = current;
  }
}

}  // namespace

void Execute(const GatherOp& op) {
  for (int64_t t = 0; t < op.indices.cols; ++t) {
    const int64_t entry = IndexAt(op.indices, t, op.table.rows, GatherOp::kName, "indices");
    ForEachElement([&](double table, double& output) { output = op.scale * table; },
                   Decoded(op.table.Rows(entry, 1)).view(), op.output.Rows(t, 1));
  }
}

void Execute(const ScatterOp& op) {
  for (int64_t t = 0; t < op.indices.cols; ++t) {
    const int64_t entry = IndexAt(op.indices, t, op.table.rows, ScatterOp::kName, "indices");
    ConvertOnHost(op.input.Rows(t, 1), op.table.Rows(entry, 1));
  }
}

void Execute(const GatherBackwardOp& op) {
  CheckOrder(op);
  for (int64_t t = 0; t < op.indices.cols; ++t) {
    const int64_t entry = op.indices.Row<int32_t>(0)[t];
    ForEachElement([&](double d_output, double& d_table) { d_table += op.scale * d_output; },
                   op.d_output.Rows(t, 1), op.d_table.Rows(entry, 1));
  }
}

}  // namespace lapidary::reference
