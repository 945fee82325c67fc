#include "backprop/merge.h"

#include <map>

#include "util/error.h"

namespace lapidary {

void MergeAdapters(Context& context, const Model& model, const LoraConfig& lora) {
  Require(context.dtype() == context.wide(), "adapters cannot be merged in {}",
          Name(context.dtype()));
  std::map<std::string, Matrix> values;
  for (const Parameter& parameter : model.parameters()) values[parameter.name] = parameter.value;
  for (const auto& [name, weight] : values) {
    if (!values.contains(name + ".lora_b")) continue;
    const Matrix& b = values.at(name + ".lora_b");
    context.Run(ConvertOp{.input = b, .output = b, .scale = lora.scale()});
    context.Run(
        MatmulOp{.a = b, .b = values.at(name + ".lora_a"), .c = weight, .accumulate = true});
    context.Run(FillOp{.output = b});
  }
}

}  // namespace lapidary
