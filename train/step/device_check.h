#pragma once

#include <optional>

#include "backprop/config.h"
#include "ops/backend.h"

namespace lapidary {

// Throws unless two small models with the wiring and head size of `config` get the same losses and
// gradients on `device` as on the CPU's fp64 reference. A GPU, its driver and its libraries meet in
// more combinations than any test run has seen, and a wrong gradient still gives a falling loss.
void RequireAgreementWithCpu(const ModelConfig& config, const LoraConfig& lora, Backend& device,
                             DType dtype, std::optional<DType> base_dtype = {});

}  // namespace lapidary
