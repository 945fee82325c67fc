#include "backprop/lora.h"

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

LoraActivations Lora::Forward(Context& context, const Matrix& input, const Noise& noise,
                              const Matrix& output) const {
  LoraActivations saved = {.noise = noise, .input = input};
  if (dropout.Acts(noise)) {
    saved.input = context.AllocateLike(input);
    dropout.Apply(context, noise, input, saved.input);
  }
  saved.bottleneck = context.Allocate(input.dtype, input.rows, a.value.rows);
  context.Run(MatmulOp{.a = saved.input, .b = a.value, .c = saved.bottleneck, .transpose_b = true});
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
  return saved;
}

void Lora::Backward(Context& context, const LoraActivations& saved, const Matrix& d_output,
                    const Matrix& d_input) const {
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
  a.AddGradient(context, d_bottleneck, saved.input);
  if (dropout.Acts(saved.noise)) {
    const Matrix d_dropped = context.AllocateLike(d_input);
    context.Run(MatmulOp{.a = d_bottleneck, .b = a.value, .c = d_dropped});
    dropout.Apply(context, saved.noise, d_dropped, d_input, /*accumulate=*/true);
  } else {
    context.Run(MatmulOp{.a = d_bottleneck, .b = a.value, .c = d_input, .accumulate = true});
  }
}

}  // namespace lapidary
