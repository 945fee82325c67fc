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

Rotary Rotary::Declare(ParameterStore& store, const ModelConfig& config, const LayerConfig& layer,
                       bool has_keys, const Matrix& table, const std::string& prefix) {
  Rotary rotary = {
      .table = table, .norm = config.norm(), .key_heads = has_keys ? layer.kv_heads : 0};
  if (!config.qk_norm) return rotary;
  std::vector<ParameterStore::Part> norms = {{.name = prefix + "query_norm", .size = 1}};
  if (has_keys) norms.push_back({.name = prefix + "key_norm", .size = 1});
  rotary.head_norms = store.AddStacked(norms, layer.head_size, Parameter::Kind::kNorm);
  return rotary;
}

RotaryActivations Rotary::Forward(Context& context, const Matrix& input,
                                  const Matrix& positions) const {
  const Matrix output = context.AllocateLike(input);
  context.Run(RopeOp{.input = input,
                     .norm_weight = head_norms.value,
                     .positions = positions,
                     .table = table,
                     .output = output,
                     .norm = norm,
                     .key_heads = key_heads});
  return {.input = input, .positions = positions, .output = output};
}

void Rotary::Backward(Context& context, const RotaryActivations& saved,
                      const Matrix& gradient) const {
  context.Run(RopeBackwardOp{.input = saved.input,
                             .norm_weight = head_norms.value,
                             .positions = saved.positions,
                             .table = table,
                             .d_output = gradient,
                             .d_input = gradient,
                             .d_norm_weight = head_norms.gradient,
                             .norm = norm,
                             .key_heads = key_heads});
}

}  // namespace lapidary
