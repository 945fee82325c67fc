#pragma once

#include "backprop/model.h"

namespace lapidary {

// Adds scale B A to each adapted weight, and sets B to zero: the model computes as it did, and its
// base parameters alone now do too. The context must compute in a wide type, in which an adapter's
// small changes are not rounded away.
void MergeAdapters(Context& context, const Model& model, const LoraConfig& lora);

}  // namespace lapidary
