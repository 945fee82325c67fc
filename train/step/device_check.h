#pragma once

#include <optional>

#include "train/step/learner.h"

// A GPU, its driver and its libraries meet in more combinations than any test run has seen, and a
// wrong gradient still gives a falling loss. So a run on one starts with these checks.
namespace lapidary {

// Throws unless two small models with the wiring and head size of `config` get the same losses and
// gradients on `device` as on the CPU's fp64 reference.
void RequireAgreementWithCpu(const ModelConfig& config, const LoraConfig& lora, Backend& device,
                             DType dtype, std::optional<DType> base_dtype = {});

// Collective: throws unless `device` is right in what those models leave out of a step of `shape`.
// That is the sums across ranks, the optimizer, and the products and the loss at their real sizes.
void RequireSoundStep(Backend& device, const StepShape& shape, const Communicators& communicators);

}  // namespace lapidary
