#include "backprop/layers/rotary.h"

#include <cmath>
#include <vector>

#include "backprop/config.h"

namespace lapidary {
namespace {

// `table` is on the host, in fp64.
void FillRopeTable(const RopeConfig& rope, const Matrix& table) {
  const int64_t pairs = table.cols / 2;
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const double frequency = RopeFrequency(rope, pair, pairs);
    for (int64_t position = 0; position < table.rows; ++position) {
      const double angle = static_cast<double>(position) * frequency;
      table.Row<double>(position)[pair] = std::cos(angle);
      table.Row<double>(position)[pairs + pair] = std::sin(angle);
    }
  }
}

// Calls turn(part) with the columns of each head of `heads` that the part's table turns.
template <typename Turn>
void ForEachPart(const Rotary& rotary, const Matrix& heads, const Turn& turn) {
  for (int64_t col = 0; rotary.part_table.cols > 0 && col < heads.cols; col += rotary.table.cols)
    turn(heads.Cols(col, rotary.part_table.cols));
}

}  // namespace

Matrix MakeRopeTable(Context& context, const LayerConfig& layer, int64_t positions) {
  const int64_t part = layer.rope.rotated_size;
  const Matrix table = context.Allocate(context.wide(), positions, layer.head_size + part);
  if (context.planning()) return table;
  const HostMatrix host(DType::kF64, table.rows, table.cols);
  FillRopeTable(part > 0 ? RopeConfig{.turned_share = 0} : layer.rope,
                host.view().Cols(0, layer.head_size));
  FillRopeTable(layer.rope, host.view().Cols(layer.head_size, part));
  context.Upload(host.view(), table);
  return table;
}

Rotary Rotary::Declare(ParameterStore& store, const ModelConfig& config, const LayerConfig& layer,
                       bool has_keys, const Matrix& table, const std::string& prefix) {
  Rotary rotary = {.table = table.Cols(0, layer.head_size),
                   .part_table = table.Cols(layer.head_size, layer.rope.rotated_size),
                   .norm = config.norm(),
                   .key_heads = has_keys ? layer.kv_heads : 0};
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
  ForEachPart(*this, output, [&](const Matrix& part) {
    context.Run(RopeOp{.input = part, .positions = positions, .table = part_table, .output = part});
  });
  return {.input = input, .positions = positions, .output = output};
}

void Rotary::Backward(Context& context, const RotaryActivations& saved,
                      const Matrix& gradient) const {
  ForEachPart(*this, gradient, [&](const Matrix& part) {
    // Without a norm, only the shape of the input matters.
    context.Run(RopeBackwardOp{.input = saved.input.Cols(0, part.cols),
                               .positions = saved.positions,
                               .table = part_table,
                               .d_output = part,
                               .d_input = part});
  });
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
