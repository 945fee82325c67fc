#pragma once

#include <optional>
#include <string>

#include "backprop/formats/gguf_config.h"
#include "backprop/formats/stored_tensors.h"
#include "backprop/weights/parameter.h"

// What each parameter is called in a GGUF file, and the order of its elements there.
namespace lapidary {

// The parameter's name, less its layer and ".bias".
std::string_view RoleOf(const Parameter& parameter);

std::string GgufTensorName(Family family, const Parameter& parameter);
// The reverse, with no value, and no kind but a bias's.
std::optional<Parameter> ParameterOfGgufTensor(Family family, std::string_view tensor);

// Absent if the order is that of transformers. It moves whole heads where it moves columns.
Reordering GgufOrder(const GgufArchitecture& architecture, const ModelConfig& config,
                     const Parameter& parameter);

}  // namespace lapidary
