#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "backprop/weights/parameter.h"
#include "backprop/weights/rounding.h"
#include "ops/context.h"

namespace lapidary {

// A frozen table that stays in its file. Only the rows that a batch reads reach the device.
struct MappedTable {
  Matrix rows;  // [entries, width], on the host. Absent if there is no such table.
  // Lets the system take back the pages that were read. It also keeps the file open.
  std::function<void()> release;
  std::optional<Rounding> rounding;  // Of the rows that are read, as an export would store them.

  bool present() const { return rows.present(); }
  // What a file needs to know of it as the per-layer embedding. Its value is not on the device.
  Parameter AsParameter(int64_t entries) const {
    return {.name = kPerLayerEmbedding,
            .value = Matrix::Dense(nullptr, DType::kF32, entries, rows.cols),
            .kind = Parameter::Kind::kTable};
  }
  // output[t] = rows[ids[t]], or zeros for a token that was added after the table was saved.
  void Gather(Context& context, std::span<const int32_t> ids, const Matrix& output) const;
};

}  // namespace lapidary
