#pragma once

#include <memory>
#include <optional>

#include "backprop/objectives/preference.h"
#include "evals/model_source.h"
#include "train/guides/guide.h"

namespace lapidary {

// For DPO, ORPO, SimPO and KTO. `reference` is as for MakeReference, if the loss has one.
std::unique_ptr<Guide> MakePreferenceGuide(const GuideInputs& inputs, const PreferenceLoss& loss,
                                           const std::optional<ModelSource>& reference);

}  // namespace lapidary
