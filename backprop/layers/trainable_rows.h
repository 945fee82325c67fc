#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "backprop/batch/batch.h"
#include "backprop/weights/parameter_store.h"

namespace lapidary {

// A few rows that take the place of some of a frozen table's, so that an adapter can learn tokens
// that its base does not know. The table is never written, and may have a block type.
struct TrainableRows {
  // Rows first_row, first_row + 1, ... of `weight` stand for first_id, first_id + 1, ...
  struct Run {
    int64_t first_id = 0;
    int64_t first_row = 0;
    int64_t count = 0;
  };

  Weight weight;          // [rows, width]. Absent if there are none.
  std::vector<Run> runs;  // By rising id.

  // A row for each of `ids`, in their order, as the parameter `table_name`.rows.
  static TrainableRows Declare(ParameterStore& store, const std::string& table_name,
                               const Matrix& table, std::span<const int32_t> ids);

  // Those of `ids` that have a row here.
  RowUses FindUses(Context& context, std::span<const int32_t> ids) const;
  // After a look-up in the table: output[place] = scale weight[row], for each use.
  void Forward(Context& context, const RowUses& uses, const Matrix& output, double scale = 1) const;
  void Backward(Context& context, const RowUses& uses, const Matrix& d_output,
                double scale = 1) const;
};

}  // namespace lapidary
