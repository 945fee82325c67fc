#include "backprop/batch/prefix_kv.h"

#include <algorithm>
#include <numeric>

namespace lapidary {

std::vector<int32_t> SortingOrder(const std::vector<int32_t>& indices) {
  std::vector<int32_t> order(indices.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t index) { return indices[index]; });
  return order;
}

PrefixKv PrefixKv::Upload(Context& context, const std::vector<int32_t>& rows) {
  return {.rows = context.Upload(rows), .order = context.Upload(SortingOrder(rows))};
}

Matrix PrefixKv::RoomToSpread(Context& context, const Matrix& by_token) const {
  return rows.present() ? context.Allocate(by_token.dtype, rows.cols, by_token.cols) : by_token;
}

Matrix PrefixKv::Spread(Context& context, const Matrix& by_token) const {
  const Matrix by_key = RoomToSpread(context, by_token);
  if (rows.present()) context.Run(GatherOp{.table = by_token, .indices = rows, .output = by_key});
  return by_key;
}

void PrefixKv::Collect(Context& context, const Matrix& d_by_key, const Matrix& d_by_token) const {
  if (!rows.present()) return;
  const Arena::Scope scope(context.arena());
  const Matrix sums = context.Allocate(context.wide(), d_by_token.rows, d_by_token.cols);
  context.Run(FillOp{.output = sums});
  AddTo(context, d_by_key, sums);
  context.Run(ConvertOp{.input = sums, .output = d_by_token});
}

void PrefixKv::AddTo(Context& context, const Matrix& d_by_key, const Matrix& sums) const {
  context.Run(
      GatherBackwardOp{.d_output = d_by_key, .indices = rows, .order = order, .d_table = sums});
}

}  // namespace lapidary
