// Collects the rows, and leaves the rest to AttentionOp.

#include <numeric>
#include <vector>

#include "ops/reference/ops.h"

namespace lapidary::reference {

void Execute(const PagedAttentionOp& op) {
  const auto collect = [&](const Matrix& cache) {
    HostMatrix rows(DType::kF64, op.key_rows.cols, cache.cols);
    Execute(GatherOp{.table = cache, .indices = op.key_rows, .output = rows.view()});
    return rows;
  };
  std::vector<int32_t> query_offsets(op.query.rows + 1);
  std::iota(query_offsets.begin(), query_offsets.end(), 0);
  Execute(AttentionOp{.query = op.query,
                      .key = collect(op.key).view(),
                      .value = collect(op.value).view(),
                      .query_offsets = ViewAs(query_offsets, 1, op.query.rows + 1),
                      .key_offsets = op.key_offsets,
                      .output = op.output,
                      .log_sum_exp = HostMatrix(DType::kF64, op.query_heads, op.query.rows).view(),
                      .settings = {.query_heads = op.query_heads,
                                   .kv_heads = op.kv_heads,
                                   .scale = op.scale,
                                   .softcap = op.softcap}});
}

}  // namespace lapidary::reference
