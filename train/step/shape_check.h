#pragma once

#include <optional>
#include <string>

#include "train/step/learner.h"

namespace lapidary {

// A library picks other algorithms for large products than for small ones, and the loss has kernels
// of its own for long rows. This runs each product that a step of `shape` plans, at its real size
// and alignment, and each loss on four rows of its real length. It names the first that is wrong.
std::optional<std::string> FindWrongRealShape(Backend& device, const StepShape& shape);

}  // namespace lapidary
