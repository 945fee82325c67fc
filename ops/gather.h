#pragma once

#include <array>

#include "ops/operand.h"

namespace lapidary {

// output[t] = scale * table[indices[t]]: an embedding look-up, or a choice of rows.
struct GatherOp {
  static constexpr std::string_view kName = "Gather";

  Matrix table;    // [entries, width]; float, or a block type
  Matrix indices;  // [1, count]; int32, each in [0, entries)
  Matrix output;   // [count, width]; the type of table, or wide; any float for blocks
  double scale = 1;

  auto Operands() const {
    return std::to_array<Operand<GatherOp>>({
        {"table", &GatherOp::table, Access::kRead},
        {"indices", &GatherOp::indices, Access::kRead},
        {"output", &GatherOp::output, Access::kWrite},
    });
  }
  void Check() const;
};

// table[indices[t]] = input[t], encoded as CompressOp does if the table has a block type.
struct ScatterOp {
  static constexpr std::string_view kName = "Scatter";

  Matrix input;    // [count, width]; float
  Matrix indices;  // [1, count]; int32, distinct, each in [0, entries)
  Matrix table;    // [entries, width]; the type of input, or a block type

  auto Operands() const {
    return std::to_array<Operand<ScatterOp>>({
        {"input", &ScatterOp::input, Access::kRead},
        {"indices", &ScatterOp::indices, Access::kRead},
        {"table", &ScatterOp::table, Access::kUpdate},
    });
  }
  void Check() const;
};

// d_table[indices[t]] += scale * d_output[t]. With `order`, equal indices lie side by side, so one
// thread can own a row of d_table and add to it in a fixed order, without atomics.
struct GatherBackwardOp {
  static constexpr std::string_view kName = "GatherBackward";

  Matrix d_output;  // [count, width]; float
  Matrix indices;   // [1, count]; int32, each in [0, entries)
  Matrix order;     // [1, count]; int32: every t, sorted by (indices[t], t)
  Matrix d_table;   // [entries, width]; the type of d_output, or wide
  double scale = 1;

  auto Operands() const {
    return std::to_array<Operand<GatherBackwardOp>>({
        {"d_output", &GatherBackwardOp::d_output, Access::kRead},
        {"indices", &GatherBackwardOp::indices, Access::kRead},
        {"order", &GatherBackwardOp::order, Access::kRead},
        {"d_table", &GatherBackwardOp::d_table, Access::kUpdate},
    });
  }
  void Check() const;
};

}  // namespace lapidary
