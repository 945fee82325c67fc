#include "backprop/merge.h"

#include <map>

#include "util/error.h"

namespace lapidary {
namespace {

std::map<std::string, Matrix> WideValues(const Context& context, const Model& model) {
  Require(context.dtype() == context.wide(), "adapters cannot be merged in {}",
          Name(context.dtype()));
  std::map<std::string, Matrix> values;
  for (const Parameter& parameter : model.parameters()) values[parameter.name] = parameter.value;
  return values;
}

}  // namespace

void ClearAdapters(Context& context, const Model& model, const LoraConfig& lora) {
  const Arena::Scope scope(context.arena());
  const std::map<std::string, Matrix> values = WideValues(context, model);
  for (const auto& [name, weight] : values) {
    if (name.ends_with(".lora_b")) context.Run(FillOp{.output = weight});
    if (!values.contains(name + kRowsSuffix)) continue;
    context.Run(GatherOp{.table = weight,
                         .indices = context.Upload(lora.RowsOf(name)),
                         .output = values.at(name + kRowsSuffix)});
  }
}

void MergeAdapters(Context& context, const Model& model, const LoraConfig& lora) {
  const Arena::Scope scope(context.arena());
  const std::map<std::string, Matrix> values = WideValues(context, model);
  for (const auto& [name, weight] : values) {
    if (values.contains(name + kRowsSuffix)) {
      context.Run(ScatterOp{.input = values.at(name + kRowsSuffix),
                            .indices = context.Upload(lora.RowsOf(name)),
                            .table = weight});
    }
    if (!values.contains(name + ".lora_b")) continue;
    const Matrix& b = values.at(name + ".lora_b");
    context.Run(ConvertOp{.input = b, .output = b, .scale = lora.scale()});
    context.Run(
        MatmulOp{.a = b, .b = values.at(name + ".lora_a"), .c = weight, .accumulate = true});
  }
  ClearAdapters(context, model, lora);
}

}  // namespace lapidary
