#include "backprop/layers/lora.h"

namespace lapidary {

Lora Lora::Declare(ParameterStore& store, std::span<const ParameterStore::Part> parts, int64_t in) {
  const LoraConfig& config = store.lora();
  Lora lora;
  std::vector<ParameterStore::Part> a_parts;
  int64_t first_col = 0;
  for (const auto& [name, size] : parts) {
    if (config.Adapts(name)) {
      a_parts.push_back({.name = name + ".lora_a", .size = config.rank});
      lora.adapters.push_back(
          {.b = store.AddMatrix(name + ".lora_b", size, config.rank, Parameter::Kind::kLoraB),
           .first_col = first_col});
    }
    first_col += size;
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
                       .transpose_b = true});
  context.Run(ConvertOp{.input = saved.bottleneck, .output = saved.bottleneck, .scale = scale});
  int64_t first = 0;
  for (const auto& [b, first_col] : adapters) {
    context.Run(MatmulOp{.a = saved.bottleneck.Cols(first, b.value.cols),
                         .b = b.value,
                         .c = output.Cols(first_col, b.value.rows),
                         .transpose_b = true,
                         .accumulate = true});
    first += b.value.cols;
  }
}

void Lora::Backward(Context& context, const Matrix& input, const LoraActivations& saved,
                    const Matrix& d_output, const Matrix& d_input) const {
  const Arena::Scope scope(context.arena());
  const Matrix d_bottleneck = context.AllocateLike(saved.bottleneck);
  int64_t first = 0;
  for (const auto& [b, first_col] : adapters) {
    const Matrix d_own = d_output.Cols(first_col, b.value.rows);
    b.AddGradient(context, d_own, saved.bottleneck.Cols(first, b.value.cols));
    context.Run(MatmulOp{.a = d_own, .b = b.value, .c = d_bottleneck.Cols(first, b.value.cols)});
    first += b.value.cols;
  }
  context.Run(ConvertOp{.input = d_bottleneck, .output = d_bottleneck, .scale = scale});
  const bool drops = saved.dropped.present();
  a.AddGradient(context, d_bottleneck, drops ? saved.dropped : input);
  if (drops) {
    const Matrix d_dropped = context.AllocateLike(d_input);
    context.Run(MatmulOp{.a = d_bottleneck, .b = a.value, .c = d_dropped});
    dropout.Apply(context, saved.dropout_state, d_dropped, d_input, /*accumulate=*/true);
  } else {
    context.Run(MatmulOp{.a = d_bottleneck, .b = a.value, .c = d_input, .accumulate = true});
  }
}

}  // namespace lapidary
