#include "backprop/layers/rotary.h"

#include <cmath>
#include <vector>

#include "backprop/config.h"

namespace lapidary {

Matrix MakeRopeTable(Context& context, const LayerConfig& layer, int64_t positions) {
  const Matrix table = context.Allocate(context.wide(), positions, layer.head_size);
  if (context.planning()) return table;
  const int64_t pairs = layer.head_size / 2;
  std::vector<double> values(table.size());
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const double frequency = RopeFrequency(layer.rope, pair, pairs);
    for (int64_t position = 0; position < positions; ++position) {
      const double angle = static_cast<double>(position) * frequency;
      values[position * table.cols + pair] = std::cos(angle);
      values[position * table.cols + pairs + pair] = std::sin(angle);
    }
  }
  context.Upload(ViewAs(values, table.rows, table.cols), table);
  return table;
}

RotaryActivations Rotary::Forward(Context& context, const Matrix& input, const Matrix& positions,
                                  const Matrix& output) const {
  context.Run(RopeOp{.input = input,
                     .norm_weight = head_norm.value,
                     .positions = positions,
                     .table = table,
                     .output = output,
                     .norm = norm});
  return {.input = input, .positions = positions, .output = output};
}

void Rotary::Backward(Context& context, const RotaryActivations& saved,
                      const Matrix& gradient) const {
  context.Run(RopeBackwardOp{.input = saved.input,
                             .norm_weight = head_norm.value,
                             .positions = saved.positions,
                             .table = table,
                             .d_output = gradient,
                             .d_input = gradient,
                             .d_norm_weight = head_norm.gradient,
                             .norm = norm});
}

}  // namespace lapidary
