#include "backprop/layers/lora.h"

#include <algorithm>

namespace lapidary {

Lora Lora::Declare(ParameterStore& store, std::span<const ParameterStore::Part> parts, int64_t in) {
  const LoraConfig& config = store.lora();
  Lora lora;
  std::vector<ParameterStore::Part> a_parts;
  int64_t col = 0;
  while (!parts.empty()) {
    const int64_t size = parts[0].size;
    std::vector<ParameterStore::Part> b_parts;
    for (const ParameterStore::Part& part : parts) {
      if (part.size != size || !config.Adapts(part.name)) break;
      a_parts.push_back({.name = part.name + ".lora_a", .size = config.rank});
      b_parts.push_back({.name = part.name + ".lora_b", .size = size});
    }
    const int64_t adapters = std::ssize(b_parts);
    if (adapters > 0) {
      lora.groups.push_back({.b = store.AddStacked(b_parts, config.rank, Parameter::Kind::kLoraB),
                             .adapters = adapters,
                             .first_adapter = std::ssize(a_parts) - adapters,
                             .first_col = col});
    }
    const int64_t passed = std::max<int64_t>(adapters, 1);
    col += passed * size;
    parts = parts.subspan(passed);
  }
  if (a_parts.empty()) return lora;
  lora.a = store.AddStacked(a_parts, in, Parameter::Kind::kLoraA);
  lora.scale = config.scale();
  lora.dropout = Dropout::At(a_parts[0].name, config.dropout);
  return lora;
}

LoraActivations Lora::Allocate(Context& context, int64_t tokens,
                               const DropoutState& dropout_state) const {
  return {.dropout_state = dropout_state,
          .dropped = dropout.Acts(dropout_state)
                         ? context.Allocate(context.dtype(), tokens, a.value.cols)
                         : Matrix{},
          .bottleneck = context.Allocate(context.dtype(), tokens, a.value.rows)};
}

void Lora::Forward(Context& context, const Matrix& input, const LoraActivations& saved,
                   const Matrix& output) const {
  const bool drops = saved.dropped.present();
  if (drops) dropout.Apply(context, saved.dropout_state, input, saved.dropped);
  context.Run(MatmulOp{.a = drops ? saved.dropped : input,
                       .b = a.value,
                       .c = saved.bottleneck,
                       .transpose_b = true,
                       .scale = scale});
  for (const Group& group : groups) {
    context.Run(MatmulOp{.a = group.InBottleneck(saved.bottleneck),
                         .b = group.b.value,
                         .c = group.InOutput(output),
                         .transpose_b = true,
                         .accumulate = true,
                         .batch = group.adapters,
                         .abreast = {.a = true, .c = true}});
  }
}

Matrix Lora::Propagate(Context& context, const LoraActivations& saved, const Matrix& d_output,
                       const Matrix& d_input) const {
  const Matrix d_bottleneck = context.AllocateLike(saved.bottleneck);
  for (const Group& group : groups) {
    context.Run(MatmulOp{.a = group.InOutput(d_output),
                         .b = group.b.value,
                         .c = group.InBottleneck(d_bottleneck),
                         .scale = scale,
                         .batch = group.adapters,
                         .abreast = {.a = true, .c = true}});
  }
  if (saved.dropped.present()) {
    const Arena::Scope scope(context.arena());
    const Matrix d_dropped = context.AllocateLike(d_input);
    context.Run(MatmulOp{.a = d_bottleneck, .b = a.value, .c = d_dropped});
    dropout.Apply(context, saved.dropout_state, d_dropped, d_input, /*accumulate=*/true);
  } else {
    context.Run(MatmulOp{.a = d_bottleneck, .b = a.value, .c = d_input, .accumulate = true});
  }
  return d_bottleneck;
}

void Lora::AddGradients(Context& context, const Matrix& input, const LoraActivations& saved,
                        const Matrix& d_output, const Matrix& d_bottleneck) const {
  if (!a.gradient.present()) return;
  for (const Group& group : groups) {
    context.Run(MatmulOp{.a = group.InOutput(d_output),
                         .b = group.InBottleneck(saved.bottleneck),
                         .c = group.b.gradient,
                         .transpose_a = true,
                         .accumulate = true,
                         .batch = group.adapters,
                         .abreast = {.a = true, .b = true}});
  }
  a.AddGradient(context, d_bottleneck, saved.dropped.present() ? saved.dropped : input);
}

}  // namespace lapidary
