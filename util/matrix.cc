#include "util/matrix.h"

#include "util/error.h"

namespace lapidary {

Matrix Matrix::Rows(int64_t first, int64_t count) const {
  if (!present()) return {};
  Require(first >= 0 && count >= 0 && first + count <= rows,
          "rows [{}, {}) lie outside a matrix of {} rows", first, first + count, rows);
  return {.data = Address(first, 0), .dtype = dtype, .rows = count, .cols = cols, .stride = stride};
}

Matrix Matrix::Cols(int64_t first, int64_t count) const {
  if (!present()) return {};
  Require(first >= 0 && count >= 0 && first + count <= cols,
          "columns [{}, {}) lie outside a matrix of {} columns", first, first + count, cols);
  Require(first % ElementsTogether(dtype) == 0 && count % ElementsTogether(dtype) == 0,
          "columns [{}, {}) cut through a block: {} needs whole blocks of {} columns", first,
          first + count, Name(dtype), ElementsTogether(dtype));
  return {.data = Address(0, first), .dtype = dtype, .rows = rows, .cols = count, .stride = stride};
}

bool Overlap(const Matrix& first, const Matrix& second) {
  if (first.size() == 0 || second.size() == 0) return false;
  const auto start = [](const Matrix& matrix) { return reinterpret_cast<intptr_t>(matrix.data); };
  const bool in_order = start(first) <= start(second);
  const Matrix& low = in_order ? first : second;
  const Matrix& high = in_order ? second : first;

  const int64_t distance = start(high) - start(low);
  const int64_t pitch = BytesOf(low.dtype, low.stride);
  const int64_t low_width = BytesOf(low.dtype, low.cols);
  if (distance >= (low.rows - 1) * pitch + low_width) return false;
  if (pitch == 0 || pitch != BytesOf(high.dtype, high.stride)) return true;
  // The rows interleave: `high` is clear if its rows fit in the gaps between those of `low`.
  const int64_t column = distance % pitch;
  return column < low_width || column + BytesOf(high.dtype, high.cols) > pitch;
}

}  // namespace lapidary
