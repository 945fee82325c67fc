#include "backprop/layers/trainable_rows.h"

#include <algorithm>

#include "util/error.h"

namespace lapidary {

TrainableRows TrainableRows::Declare(ParameterStore& store, const std::string& table_name,
                                     const Matrix& table, std::span<const int32_t> ids) {
  TrainableRows rows;
  if (ids.empty()) return rows;
  rows.weight = store.AddMatrix(table_name + kRowsSuffix, std::ssize(ids), table.cols,
                                Parameter::Kind::kRows);
  int64_t next_id = 0;
  for (const int32_t row : SortingOrder({ids.begin(), ids.end()})) {
    const int32_t id = ids[row];
    Require(id >= next_id && id < table.rows,
            "the trainable row {} is listed twice, or lies outside the vocabulary of {}", id,
            table.rows);
    if (rows.runs.empty() || id != next_id ||
        row != rows.runs.back().first_row + rows.runs.back().count) {
      rows.runs.push_back({.first_id = id, .first_row = row});
    }
    ++rows.runs.back().count;
    next_id = id + 1;
  }
  return rows;
}

RowUses TrainableRows::FindUses(Context& context, std::span<const int32_t> ids) const {
  if (runs.empty()) return {};
  std::vector<int32_t> places;
  std::vector<int32_t> rows;
  for (int32_t place = 0; place < std::ssize(ids); ++place) {
    // The worst case for memory is that every id has a row.
    const int64_t id = context.planning() ? runs[0].first_id : ids[place];
    const auto run = std::ranges::upper_bound(
        runs, id, {}, [](const Run& other) { return other.first_id + other.count; });
    if (run == runs.end() || id < run->first_id) continue;
    places.push_back(place);
    rows.push_back(static_cast<int32_t>(run->first_row + id - run->first_id));
  }
  if (places.empty()) return {};
  return {.places = context.Upload(places),
          .rows = context.Upload(rows),
          .order = context.Upload(SortingOrder(rows))};
}

void TrainableRows::Forward(Context& context, const RowUses& uses, const Matrix& output,
                            double scale) const {
  if (!uses.present()) return;
  const Arena::Scope scope(context.arena());
  const Matrix used = context.Allocate(output.dtype, uses.places.cols, output.cols);
  context.Run(
      GatherOp{.table = weight.value, .indices = uses.rows, .output = used, .scale = scale});
  context.Run(ScatterOp{.input = used, .indices = uses.places, .table = output});
}

void TrainableRows::Backward(Context& context, const RowUses& uses, const Matrix& d_output,
                             double scale) const {
  if (!uses.present() || !weight.gradient.present()) return;
  const Arena::Scope scope(context.arena());
  const Matrix d_used = context.Allocate(d_output.dtype, uses.places.cols, d_output.cols);
  context.Run(GatherOp{.table = d_output, .indices = uses.places, .output = d_used});
  context.Run(GatherBackwardOp{.d_output = d_used,
                               .indices = uses.rows,
                               .order = uses.order,
                               .d_table = weight.gradient,
                               .scale = scale});
}

}  // namespace lapidary
