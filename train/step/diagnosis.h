#pragma once

#include <string>

#include "backprop/model.h"

namespace lapidary {

// Runs the batch again, and names the first tensor that is not finite: of the weights, then of the
// stream between the blocks, then of the gradients in the order that they are made. Empty if there
// is none. It overwrites the model's gradients.
std::string FindNonFinite(Context& context, const Model& model, const Batch& batch,
                          double loss_scale);

}  // namespace lapidary
