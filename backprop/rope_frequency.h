#pragma once

#include <cstdint>

#include "backprop/config.h"

namespace lapidary {

// How fast one of a head's pairs turns, in radians per position.
double RopeFrequency(const RopeConfig& rope, int64_t pair, int64_t pairs);

}  // namespace lapidary
