#include "train/bench/op_profile.h"

#include <algorithm>

#include "util/format.h"
#include "util/stopwatch.h"

namespace lapidary {
namespace {

template <typename Op>
std::string Label(const Op& /*op*/) {
  return std::string(Op::kName);
}
std::string Label(const MatmulOp& op) {
  return Format("Matmul {}{} {} x {} x {}", op.transpose_a ? 'T' : 'N', op.transpose_b ? 'T' : 'N',
                op.c.rows, op.c.cols, op.depth());
}
std::string Label(const AttentionOp& op) {
  return op.settings.window > 0 ? "Attention local" : "Attention global";
}
std::string Label(const AttentionBackwardOp& op) { return Label(op.forward()) + " backward"; }

template <typename Op>
double Flops(const Op& /*op*/, int64_t /*seq_len*/) {
  return 0;
}
double Flops(const MatmulOp& op, int64_t /*seq_len*/) {
  return 2 * static_cast<double>(op.c.size()) * static_cast<double>(op.depth());
}
double Flops(const AttentionOp& op, int64_t seq_len) {
  return 2 * MeanKeysSeen(seq_len, op.settings.window) *
         static_cast<double>(op.query.size() + op.output.size());
}
double Flops(const AttentionBackwardOp& op, int64_t seq_len) {
  return 2.5 * Flops(op.forward(), seq_len);  // Five products for forward's two.
}

// Only the rows that are looked up count, of a table.
template <typename Op>
Op Touched(Op op) {
  if constexpr (std::is_same_v<Op, GatherOp>) op.table.rows = op.indices.cols;
  if constexpr (std::is_same_v<Op, GatherBackwardOp>) {
    op.d_table.rows = std::min(op.d_table.rows, op.indices.cols);
  }
  return op;
}

template <typename Op>
double Bytes(const Op& op) {
  int64_t bytes = 0;
  for (const auto& operand : op.Operands()) {
    bytes += (op.*operand.member).bytes() * (operand.access == Access::kUpdate ? 2 : 1);
  }
  return static_cast<double>(bytes);
}

}  // namespace

double MeanKeysSeen(int64_t seq_len, int64_t window) {
  // Position p sees min(p + 1, reach) keys.
  const auto reach = static_cast<double>(window > 0 ? std::min(seq_len, window) : seq_len);
  return reach - reach * (reach - 1) / static_cast<double>(2 * seq_len);
}

void ProfilingBackend::Execute(const AnyOp& op, std::span<std::byte> workspace) {
  Wait();
  const Stopwatch stopwatch;
  ForwardingBackend::Execute(op, workspace);
  Wait();
  const double seconds = stopwatch.Seconds();
  const auto record = [&](const auto& typed) {
    OpTotals& totals = totals_[Label(typed)];
    ++totals.calls;
    totals.seconds += seconds;
    totals.flops += Flops(typed, seq_len_);
    totals.bytes += Bytes(Touched(typed));
  };
  std::visit(record, op);
}

}  // namespace lapidary
