#include "ops/reference/eigen.h"
#include "ops/reference/ops.h"
#include "ops/reference/rms_norm.h"

namespace lapidary::reference {
namespace {

enum class Direction : uint8_t { kForward, kBack };

template <typename Op>
Vector Rotate(const Op& op, int64_t token, const Vector& y, Direction direction) {
  const int64_t h = op.head_size() / 2;
  const VectorView angles =
      Row(op.table, IndexAt(op.positions, token, op.table.rows, Op::kName, "positions"));
  const auto c = angles.head(h);
  const auto s = angles.tail(h) * (direction == Direction::kForward ? 1.0 : -1.0);
  Vector rotated(2 * h);
  rotated.head(h) = y.head(h) * c - y.tail(h) * s;
  rotated.tail(h) = y.tail(h) * c + y.head(h) * s;
  return rotated;
}

// The row of the norm's weight, or of its gradient, for the head that starts at `col`.
template <typename Op>
Matrix ForHead(const Op& op, const Matrix& weights, int64_t col) {
  return weights.Rows(col < op.first_key_col() ? 0 : 1, 1);
}

}  // namespace

void Execute(const RopeOp& op) {
  for (int64_t token = 0; token < op.input.rows; ++token) {
    for (int64_t first = 0; first < op.input.cols; first += op.head_size()) {
      const auto head = [&](const Matrix& all) {
        return Row(all.Cols(first, op.head_size()), token);
      };
      Vector y = head(op.input);
      if (op.norm_weight.present()) y = Normalize(y, ForHead(op, op.norm_weight, first), op.norm);
      head(op.output) = Rotate(op, token, y, Direction::kForward);
    }
  }
}

void Execute(const RopeBackwardOp& op) {
  for (int64_t token = 0; token < op.input.rows; ++token) {
    for (int64_t first = 0; first < op.input.cols; first += op.head_size()) {
      const auto head = [&](const Matrix& all) {
        return Row(all.Cols(first, op.head_size()), token);
      };
      const Vector d_y = Rotate(op, token, head(op.d_output), Direction::kBack);
      head(op.d_input) = op.norm_weight.present()
                             ? NormalizeBackward(head(op.input), ForHead(op, op.norm_weight, first),
                                                 op.norm, d_y, ForHead(op, op.d_norm_weight, first))
                             : d_y;
    }
  }
}

}  // namespace lapidary::reference
